"""What the benchmarks have in common."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
REPOSITORY = Path(__file__).resolve().parent.parent
RUNS = REPOSITORY / "runs"


def data_folder() -> Path:
    folder = Path(os.environ.get("TRAPWATCH_DATA", REPOSITORY.parent / "shared" / "data"))
    if not (folder / "cards-spohf").is_dir():
        raise SystemExit(f"the real photos are not in {folder}; set TRAPWATCH_DATA")
    return folder.resolve()


def median_ms(work: Callable[[Item], object], items: Sequence[Item], rounds: int = 3) -> float:
    for item in items[:3]:
        work(item)
    times = []
    for item in list(items) * rounds:
        start = time.perf_counter()
        work(item)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
