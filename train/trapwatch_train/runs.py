"""A run is a folder: settings.json, weights.safetensors, and result.json once training has ended."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.files import write_atomically
from trapwatch_train.loop import is_leader

WEIGHTS = "weights.safetensors"
_SETTINGS = "settings.json"
_RESULT = "result.json"


class Record(BaseModel):
    """Settings and results are typed, frozen, and refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Settings(Record):
    kind: str
    seed: int = 0
    credits: list[str] = []


SomeRecord = TypeVar("SomeRecord", bound=Record)


def parse(record: type[SomeRecord], fields: dict[str, Any], origin: object = "settings") -> SomeRecord:
    try:
        return record.model_validate(fields)
    except ValidationError as error:
        raise TrapwatchError(f"{origin}: {explain(error)}") from error


def start(run: Path, settings: Settings, data: object) -> None:
    """Begin a run, or go on with one that has the very same settings. `data` identifies the examples."""
    fields = {**settings.model_dump(mode="json"), "data_mark": _mark(data)}
    if (run / _SETTINGS).exists():
        earlier = _read(run / _SETTINGS)
        if changed := [key for key in fields | earlier if fields.get(key) != earlier.get(key)]:
            what = ", ".join(changed).replace("data_mark", "photos or labels")
            raise TrapwatchError(f"{run} holds a run with other {what}: choose another --out, or delete it")
    elif is_leader():
        run.mkdir(parents=True, exist_ok=True)
        _write(run / _SETTINGS, fields)
    torch.manual_seed(settings.seed)


def finish(run: Path, model: nn.Module, result: Record) -> None:
    if is_leader():
        weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
        write_atomically(run / WEIGHTS, save(weights))
        _write(run / _RESULT, result.model_dump(mode="json"))


def has_ended(run: Path) -> bool:
    return (run / _RESULT).is_file()


def kind_of(run: Path) -> str:
    if not (run / _SETTINGS).is_file():
        raise TrapwatchError(f"{run}: not a training run: it has no {_SETTINGS}")
    if not has_ended(run):
        raise TrapwatchError(f"{run}: training has not ended; give the same train command again to resume it")
    return str(_read(run / _SETTINGS).get("kind"))


def fields_of(run: Path) -> dict[str, Any]:
    """The settings of a finished run of any kind."""
    kind_of(run)
    return _read(run / _SETTINGS)


def read_settings(run: Path, record: type[SomeRecord]) -> SomeRecord:
    fields = _read(run / _SETTINGS)
    fields.pop("data_mark", None)
    return parse(record, fields, run / _SETTINGS)


def read_result(run: Path, record: type[SomeRecord]) -> SomeRecord:
    return parse(record, _read(run / _RESULT), run / _RESULT)


def load_weights(run: Path, model: nn.Module) -> None:
    try:
        model.load_state_dict(load_file(run / WEIGHTS))
    except (RuntimeError, SafetensorError) as error:
        raise TrapwatchError(f"{run / WEIGHTS}: damaged, or not of this run ({str(error)[:200]})") from error
    model.eval()


def _mark(data: object) -> str:
    return hashlib.sha256(repr(data).encode()).hexdigest()[:16]


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except ValueError as error:
        raise TrapwatchError(f"{file}: not valid JSON ({error})") from error


def _write(file: Path, fields: dict[str, Any]) -> None:
    write_atomically(file, json.dumps(fields, indent=2).encode())
