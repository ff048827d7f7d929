"""Finds crops that look alike, by the embedder that `teach` uses."""

import io
import threading
import warnings
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from PIL import Image
from scipy.cluster.vq import kmeans2
from sqlalchemy import Connection, Select, delete, exists, func, select

from trapwatch_core.arrays import Array, Floats, Pixels
from trapwatch_core.model.backend import Runner
from trapwatch_core.model.embedder import SIDES, ShippedEmbedder, to_levels
from trapwatch_core.model.head import unit
from trapwatch_core.model.onnx_runtime import OnnxRuntimeBackend
from trapwatch_core.vision.crops import to_squares
from trapwatch_hub.database import Database, insert_missing
from trapwatch_hub.schema import catches, crops, embeddings
from trapwatch_hub.traps import NotFoundError

MOST_INDEXED = 100_000  # the latest catches
WIDTH = 512  # numbers kept of each embedding
_BATCH = 32
_MOST_PIXELS = 4_000_000


def insect_in(jpeg: bytes, box: Sequence[int] | None) -> Pixels | None:
    """A crop without its margin, as a classifier sees it. None if it cannot be read."""
    try:
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
        if image.width * image.height > _MOST_PIXELS:
            return None
        pixels = np.asarray(image.convert("RGB"))
    except (OSError, ValueError):
        return None
    x0, y0, x1, y1 = box or (0, 0, image.width, image.height)
    inner = pixels[max(y0, 0) : y1, max(x0, 0) : x1]
    return inner if inner.size else pixels


class Index:
    """The embeddings are stored, and each hub holds a copy in memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded = 0  # the last `number` of the table
        self._held = np.zeros(0, np.int64), np.zeros((0, WIDTH), np.int8)  # catches, and their vectors

    @cached_property
    def _embedder(self) -> Runner:
        return OnnxRuntimeBackend(threads=1).load(ShippedEmbedder.open().graph, {})

    def embed(self, pictures: Sequence[Pixels | None]) -> Array:
        blank = np.zeros((1, 1, 3), np.uint8)
        squares = to_squares([blank if one is None else one for one in pictures], SIDES[0])
        full = np.concatenate(
            [self._embedder({"pixels": squares[at : at + _BATCH]}) for at in range(0, len(squares), _BATCH)]
        )
        return to_levels(full @ _projection(full.shape[1]))[0]

    def extend(self, database: Database) -> bool:
        """Embeds some crops, the newest first. Returns whether there were any."""
        with database.reading() as db:
            oldest = _oldest_indexed(db)
            numbers = db.scalars(_unindexed(oldest).order_by(crops.c.catch.desc()).limit(16 * _BATCH)).all()
            rows = db.execute(select(crops).where(crops.c.catch.in_(numbers))).all()
        if rows:
            vectors = self.embed([insect_in(row.jpeg, row.box) for row in rows])
            new = [{"catch": row.catch, "vector": x.tobytes()} for row, x in zip(rows, vectors, strict=True)]
            with database.writing() as db:
                insert_missing(db, embeddings, sorted(new, key=lambda row: row["catch"]))
                db.execute(delete(embeddings).where(embeddings.c.catch <= oldest))
        with database.reading() as db:
            self._load(db)
        return bool(rows)

    def waiting(self, db: Connection) -> int:
        return db.execute(
            select(func.count()).select_from(_unindexed(_oldest_indexed(db)).subquery())
        ).scalar_one()

    def most_like(
        self, db: Connection, examples: Collection[int], among: Collection[int] | None, limit: int
    ) -> list[int]:
        """What varies among all crops, such as the card, counts for less than what sets these apart."""
        rows = db.execute(select(crops).where(crops.c.catch.in_(examples))).all()
        if not rows:
            raise NotFoundError("That catch has no picture.")
        wanted = unit(self.embed([insect_in(row.jpeg, row.box) for row in rows]).astype(np.float32)).mean(
            axis=0
        )
        numbers, vectors = self._load(db)
        if not len(numbers):
            return []
        mean, whitening = _whitening(vectors)
        if among is not None:
            numbers, vectors = numbers[chosen := np.isin(numbers, list(among))], vectors[chosen]
        direction = whitening @ (whitening.T @ (wanted - mean))
        parts = np.array_split(vectors, len(vectors) // 2048 + 1)
        scores = np.concatenate([unit(part.astype(np.float32)) @ direction for part in parts])
        return list(numbers[np.argsort(-scores, kind="stable")[:limit]].tolist())

    def groups(self, db: Connection, among: Collection[int]) -> list[list[int]]:
        """Look-alikes, the most typical of each first, and the tightest group first."""
        numbers, vectors = self._load(db)
        numbers, points = numbers[chosen := np.isin(numbers, list(among))], vectors[chosen].astype(np.float32)
        if len(numbers) < 4:
            return [numbers.tolist()] if len(numbers) else []
        points = unit(points) - unit(points).mean(axis=0)
        points = unit(points @ np.linalg.eigh(points.T @ points)[1][:, -48:].astype(np.float32))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a group may be left empty
            centres, group = kmeans2(
                points, int(np.clip(np.sqrt(len(points) / 3), 2, 40)), minit="points", seed=0
            )
        fit = (points * unit(centres)[group]).sum(axis=1)
        members = sorted(
            (np.flatnonzero(group == one) for one in np.unique(group)), key=lambda own: -fit[own].mean()
        )
        return [numbers[own[np.argsort(-fit[own])]].tolist() for own in members]

    def _load(self, db: Connection) -> tuple[Array, Array]:
        with self._lock:
            query = select(embeddings).where(embeddings.c.number > self._loaded).order_by(embeddings.c.number)
            if rows := db.execute(query).all():
                new = np.frombuffer(b"".join(row.vector for row in rows), np.int8).reshape(-1, WIDTH)
                numbers = np.r_[self._held[0], [row.catch for row in rows]]
                kept = numbers > numbers.max() - MOST_INDEXED
                self._held, self._loaded = (
                    (numbers[kept], np.vstack([self._held[1], new])[kept]),
                    rows[-1].number,
                )
            return self._held


@cache
def _projection(width: int) -> Floats:
    """A random one keeps distances nearly as they are. The legacy generator gives the same in every NumPy."""
    return np.asarray(np.linalg.qr(np.random.RandomState(0).randn(width, WIDTH))[0], np.float32)


def _whitening(vectors: Array) -> tuple[Floats, Floats]:
    """A mild one: with more, one example's quirks would count as its species."""
    sample = unit(vectors[:: len(vectors) // 2000 + 1].astype(np.float32))
    centred = sample - sample.mean(axis=0)
    spreads, axes = np.linalg.eigh(centred.T @ centred / len(sample))
    return sample.mean(axis=0), (axes / np.sqrt(spreads.clip(0) + spreads.max() + 1e-9)).astype(np.float32)


def _oldest_indexed(db: Connection) -> int:
    return (db.scalar(select(func.max(catches.c.number))) or 0) - MOST_INDEXED


def _unindexed(oldest: int) -> Select[Any]:
    return select(crops.c.catch).where(
        crops.c.catch > oldest, ~exists().where(embeddings.c.catch == crops.c.catch)
    )
