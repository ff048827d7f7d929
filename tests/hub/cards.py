"""A drawn card, for the real model."""

from random import Random

from trapwatch_edge.tools.demo.drawing import draw_card, draw_fly, draw_whitefly


def save_card(path, seed):
    """Six whiteflies above six flies."""
    random = Random(seed)
    card = draw_card(2048, 1536, random)
    for column in range(6):
        for draw, y in ((draw_whitefly, 400), (draw_fly, 1100)):
            card.paste(sprite := draw(random), (200 + 300 * column, y), sprite)
    path.parent.mkdir(exist_ok=True)
    card.save(path, quality=92)
