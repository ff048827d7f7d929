"""Fitting a head, on made-up embeddings."""

import numpy as np

from trapwatch_core.model.fitting import BOXED, Rows, fit


def rows_of(embeddings, labels, cards=None):
    ones = np.ones(len(labels), bool)
    cards = np.arange(len(labels)) if cards is None else cards
    return Rows(np.float32(embeddings), np.array(labels), cards, ones, ones * BOXED)


def test_a_rare_pest_among_much_bycatch_is_counted_without_bias():
    random, centres = np.random.default_rng(0), np.c_[np.full((2, 1), 3), [[0], [2.2]], np.zeros((2, 8))]

    def draw(count):
        is_pest = np.arange(count) % 20 == 0
        return centres[is_pest * 1] + random.normal(size=(count, 10)), np.where(is_pest, "pest", "other")

    fitted, (embeddings, labels) = fit(rows_of(*draw(3000)), ["pest"]), draw(20_000)
    scores = fitted.head(embeddings)

    def counted(scores):
        return (np.array(fitted.labels)[scores.argmax(axis=1)] == "pest").sum() / (labels == "pest").sum()

    assert 0.75 < counted(scores) < 1.25 < 2 < counted(scores - fitted.head.offsets)


def test_a_class_that_is_known_only_by_its_cards_does_not_pass_cross_validation():
    random, cards = np.random.default_rng(0), np.arange(400) // 10
    embeddings = random.normal(size=(40, 200))[cards] + random.normal(0, 0.1, (400, 200))
    labels = np.where(cards % 2, "a", "b")
    assert fit(rows_of(embeddings, labels, cards), ["a"]).accuracy < 0.7
    assert fit(rows_of(embeddings, labels), ["a"]).accuracy > 0.95


def test_stored_examples_give_the_same_head():
    random, labels = np.random.default_rng(0), ["a", "b"] * 20
    rows = rows_of(random.normal(size=(40, 30)) + np.arange(40)[:, None] % 2, labels)
    first, second = fit(rows, ["a"]), fit(Rows.from_bytes(rows.to_bytes()), ["a"])
    assert np.allclose(first.head(rows.embeddings), second.head(rows.embeddings), atol=0.03)
