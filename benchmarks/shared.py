"""What the benchmarks have in common."""

import csv
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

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


def write_examples(examples: Iterable[Any], table: Path) -> Path:
    """Some of a data set's photos, as a CSV to train on."""
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("path", "label", "text"), *((x.path, x.label, x.text) for x in examples)]
        )
    return table


def run_experiments(*experiments: Callable[[], None]) -> None:
    """Those that the command line names, or else all."""
    by_name = {one.__name__.replace("_", "-"): one for one in experiments}
    if not set(sys.argv[1:]) <= by_name.keys():
        raise SystemExit(f"the experiments are {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def build_in_tensorrt(bundle: Path) -> None:
    """With TensorRT-RTX, which needs no GPU for that."""
    import tensorrt_rtx_bindings

    from trapwatch_core.model.bundle import Bundle

    sys.path.append(str(REPOSITORY / "tests"))
    from support import assert_builds_in_tensorrt

    assert_builds_in_tensorrt(tensorrt_rtx_bindings, Bundle.open(bundle))
    print(f"{bundle.name} builds in TensorRT")
