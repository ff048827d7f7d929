"""Tells from the finder's own scores when a picture is too hard for it.

On a picture like those that it learnt from, most insects score well above the threshold. On a blurred,
dark or strange one they crowd around it. `benchmarks/doubt.py` measures how well that predicts errors.
"""

from trapwatch_core.arrays import Floats

MARGIN = 0.1  # a score this close to the threshold is a close call
MOST_DOUBT = 0.75
_FEWEST = 8  # finds; fewer say little about the picture
WARNING = "the finder is unsure of most of what it sees, so expect missed and false insects"


def doubt(scores: Floats, min_score: float) -> float:
    """The share of close calls. `scores` must reach down to `min_score - MARGIN`."""
    candidates = scores[scores >= min_score - MARGIN]
    return float((candidates < min_score + MARGIN).mean()) if len(candidates) >= _FEWEST else 0.0
