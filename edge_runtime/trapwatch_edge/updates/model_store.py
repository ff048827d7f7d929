"""The files of the models that a hub has rolled out, each under its checksum."""

import base64
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.files import write_atomically
from trapwatch_core.model.bundle import FAST_STARTER, Bundle, checksum, read_manifest
from trapwatch_core.model.embedder import ShippedEmbedder
from trapwatch_core.protocol.messages import ModelPiece, Wanted
from trapwatch_core.protocol.orders import ModelOrder

_SPARE_BYTES = 50e6  # left free for counts


class DamagedFileError(TrapwatchError):
    """It has been dropped, and can be fetched again."""


class ModelStore:
    def __init__(self, folder: Path, own_model: str | None) -> None:
        self._folder, self._own_model = folder, own_model

    def prepare(self, model: ModelOrder) -> None:
        """Take what the trap already has, so that it need not be sent. Raises OSError or TrapwatchError."""
        self._folder.mkdir(0o700, exist_ok=True)
        if (needed := self.bytes_left(model)) + _SPARE_BYTES > shutil.disk_usage(
            self._folder
        ).free and needed:
            raise TrapwatchError(f"its {needed / 1e6:.0f} MB do not fit on the disk")
        for content in self._at_hand() if needed else ():
            if (file := checksum(content)) in self._lacking(model):
                write_atomically(self._folder / file, content, 0o600)

    def wanted(self, model: ModelOrder) -> Wanted | None:
        return next((Wanted(file=file, offset=self._received(file)) for file in self._lacking(model)), None)

    def bytes_left(self, model: ModelOrder) -> int:
        return sum(model.sizes[file] - self._received(file) for file in self._lacking(model))

    def add(self, model: ModelOrder, piece: ModelPiece) -> bool:
        """Whether it was the piece that is wanted. Raises OSError or TrapwatchError."""
        if self.wanted(model) != Wanted(file=piece.file, offset=piece.offset):
            return False
        partial, size = self._folder / f"{piece.file}.part", model.sizes[piece.file]
        partial.touch(0o600)
        with partial.open("ab") as file, suppress(ValueError):
            file.write(base64.b64decode(piece.data)[: size - piece.offset])
        if partial.stat().st_size >= size:
            content = partial.read_bytes()
            partial.unlink()
            if checksum(content) != piece.file:
                raise DamagedFileError("a file arrived damaged")
            write_atomically(self._folder / piece.file, content, 0o600)
        return True

    def open(self, model: ModelOrder) -> Bundle:
        """Raises OSError or TrapwatchError."""
        try:
            manifest = read_manifest(self._read(model.manifest), model.id)
            files = {name: self._read(manifest.checksums[name]) for name in manifest.files_to_run()}
        except (ValueError, KeyError) as error:
            raise TrapwatchError("its manifest cannot be read") from error
        return Bundle.checked(manifest, files, model.id)

    def keep_only(self, models: Iterable[ModelOrder | None]) -> None:
        kept = {file for model in filter(None, models) for file in model.sizes}
        for path in self._folder.glob("*"):
            if path.stem not in kept:
                path.unlink()

    def _read(self, file: str) -> bytes:
        if checksum(content := (self._folder / file).read_bytes()) != file:
            (self._folder / file).unlink()  # so that it is fetched again
            raise DamagedFileError("a file was damaged on the disk")
        return content

    def _lacking(self, model: ModelOrder) -> list[str]:
        return [file for file in model.sizes if not (self._folder / file).exists()]

    def _received(self, file: str) -> int:
        partial = self._folder / f"{file}.part"
        return partial.stat().st_size if partial.exists() else 0

    def _at_hand(self) -> Iterator[bytes]:
        yield ShippedEmbedder.open().graph
        for source in {None, FAST_STARTER, self._own_model}:
            with suppress(TrapwatchError):
                yield from Bundle.open(source).files.values()
