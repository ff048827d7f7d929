"""Splits examples so that nothing held back has a near twin in training."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from trapwatch_core.arrays import Array, Pixels
from trapwatch_core.data.examples import Example

_TWINS = 0.93  # correlation of two thumbnails' detail
_SORTINGS = 64


def families(examples: Sequence[Example], pictures: Sequence[Pixels]) -> Array:
    """A number for each example, shared by crops of one frame and by near-duplicate photos."""
    members = defaultdict(list)
    for index, example in enumerate(examples):
        members[example.group or str(example.path)].append(index)
    links = [(indices[0], index) for indices in members.values() for index in indices]
    # Crops of small insects all look alike; where they came from is known, and says more.
    loose = np.array([index for index, example in enumerate(examples) if not example.group], int)
    if len(loose):
        prints = np.stack([_fingerprint(pictures[index]) for index in loose])
        links += [(loose[first], loose[second]) for first, second in _twins(prints)]
    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), shape=(len(examples),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])


def _twins(prints: Array) -> set[tuple[int, int]]:
    """Comparing all pairs would take minutes on a large set. Sorted by a random hash, twins soon meet."""
    both_ways = np.concatenate([prints, prints[..., ::-1]]).reshape(2 * len(prints), -1)
    random, pairs = np.random.default_rng(0), set()
    for _ in range(_SORTINGS):
        planes = random.standard_normal((both_ways.shape[1], 32), np.float32)
        order = np.lexsort(np.packbits(both_ways @ planes > 0, axis=1).T[::-1])
        ordered = both_ways[order]
        meetings = np.flatnonzero(np.einsum("ij,ij->i", ordered[:-1], ordered[1:]) > _TWINS)
        pairs |= set(zip(order[meetings] % len(prints), order[meetings + 1] % len(prints), strict=True))
    return pairs


def _fingerprint(picture: Pixels) -> Array:
    """Detail without the broad light and shade, which unrelated photos of a dark thing on white share."""
    grey = np.asarray(Image.fromarray(picture).convert("F").resize((24, 24), Image.Resampling.BOX))
    detail = grey - gaussian_filter(grey, 3, mode="mirror")
    return np.asarray(detail / (np.linalg.norm(detail) + 1e-3), np.float32)


def hold_back(labels: Sequence[str], family: Array, share: float, seed: int) -> Array:
    """Whether each example is held back: whole families, near `share` of each class, never all of one."""
    classes = np.unique(labels, return_inverse=True)[1]
    family = np.unique(family, return_inverse=True)[1]
    counts = np.zeros((family.max() + 1, classes.max() + 1))
    np.add.at(counts, (family, classes), 1)
    parts = counts / counts.sum(axis=0)
    taken, chosen = np.zeros(parts.shape[1]), []
    for candidate in np.random.default_rng(seed).permutation(len(parts)):
        after = taken + parts[candidate]
        if np.abs(after - share).sum() < np.abs(taken - share).sum() and after.max() < min(0.51, 2.5 * share):
            taken = after
            chosen.append(candidate)
    return np.isin(family, chosen)


def split_off_validation(
    examples: Sequence[Example], pictures: Sequence[Pixels], share: float, seed: int
) -> Array:
    """Whether each of these training examples is held back: the data's own `val` split, or else ours."""
    if any(example.split == "val" for example in examples):
        return np.array([example.split == "val" for example in examples])
    return hold_back([example.label for example in examples], families(examples, pictures), share, seed)
