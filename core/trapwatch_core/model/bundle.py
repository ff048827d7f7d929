"""The model bundle: one zip file with a manifest and ONNX graphs. docs/bundles.md gives the format."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from trapwatch_core.errors import TrapwatchError, explain
from trapwatch_core.files import write_atomically

FORMAT = 2
STARTER = Path(__file__).parent.with_name("starter.trapmodel")
FAST_STARTER = "starter-fast"
MAX_BYTES = 4 * 2**30  # unpacked
_MAX_GROWTH = 10  # weights hardly compress, so a zip that grows more holds something else
UNKNOWN = "unknown"
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 2**20
_EXTERNAL_DATA = b"location"  # the key by which an ONNX tensor names a file to read its values from

Role = Literal["pest", "beneficial", "other", "debris"]
SPECIES = ("pest", "beneficial")  # the roles whose counts a grower acts on
Precision = Literal["float32", "float16", "int8"]


class Part(BaseModel):
    """One network, in every precision that passed the export check."""

    model_config = ConfigDict(frozen=True)

    graphs: dict[Precision, str] = Field(min_length=1)
    weights: str | None = None  # safetensors, to fine-tune from
    measured: dict[str, float] = {}
    credits: list[str] = []

    def file_names(self) -> list[str]:
        return [*self.graphs.values(), *filter(None, [self.weights])]


class FinderPart(Part):
    min_score: float = Field(gt=0, lt=1)
    verifier: Part | None = None  # only a finder of format 1 has one
    fast: bool = False  # whether it was distilled to search at half size

    def file_names(self) -> list[str]:
        return super().file_names() + (self.verifier.file_names() if self.verifier else [])


class HeadPart(BaseModel):
    """What `teach` fitted. With it, the classifier's graph gives an embedding and not scores."""

    model_config = ConfigDict(frozen=True)

    weights: str
    examples: str  # the embeddings that it learnt from, to fit it again with more
    labels: list[str]  # of its scores
    taught: dict[
        str, list[str]
    ]  # the labels that it answers, each with the base's species that it may overrule
    min_score: float  # for a species; below it, an insect is left to the base or is unknown
    sharpness: float  # turns scores into probabilities

    @model_validator(mode="after")
    def _has_its_labels(self) -> "HeadPart":
        if not set(self.taught) <= set(self.labels):
            raise ValueError("a taught label has no score")
        return self


class ClassifierPart(Part):
    roles: dict[str, Role] = Field(min_length=1)  # by label, in the order of the graph's outputs
    side: int = Field(gt=0, le=2048)
    full_detail: bool
    min_confidence: float = Field(ge=0, lt=1)
    min_familiarity: float | None = None  # if set, the graph gives a familiarity after the scores
    tokenizer: str | None = None  # only a model that also reads text has one
    head: HeadPart | None = None
    base: "ClassifierPart | None" = None  # names what the head does not

    def file_names(self) -> list[str]:
        head = [self.head.weights, self.head.examples] if self.head else []
        base = self.base.file_names() if self.base else []
        return [*super().file_names(), *filter(None, [self.tokenizer]), *head, *base]

    def with_bases(self) -> list["ClassifierPart"]:
        return [self, *(self.base.with_bases() if self.base else [])]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    name: str
    finder: FinderPart
    classifier: ClassifierPart
    checksums: dict[str, str] = {}  # SHA-256 by file name

    def parts(self) -> list[Part]:
        return [self.finder, *filter(None, [self.finder.verifier]), *self.classifier.with_bases()]

    def files_to_run(self) -> list[str]:
        """All but those that are only for more training."""
        spare = {part.weights for part in self.parts()}
        spare |= {part.head.examples for part in self.classifier.with_bases() if part.head}
        return [name for name in self.finder.file_names() + self.classifier.file_names() if name not in spare]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: dict[str, bytes]

    @property
    def id(self) -> str:
        """The name, and a mark that changes with any graph or setting."""
        # Keys that a bundle does not use are left out, so that an old one keeps its id.
        unused = {"finder": {"fast"}} if self.manifest.finder.verifier else {}
        unused |= {} if self.manifest.classifier.head else {"classifier": {"head", "base"}}
        return f"{self.manifest.name}-{checksum(self.manifest.model_dump_json(exclude=unused).encode())[:8]}"

    @classmethod
    def open(cls, path: Path | str | None = None) -> "Bundle":
        """Read and verify a bundle, by default the starter. Nothing is unpacked to disk."""
        path = STARTER.with_stem(str(path)) if path and is_shipped(path) else Path(path or STARTER)
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
                if size > MAX_BYTES:
                    raise TrapwatchError(f"{path}: unpacks to more than {MAX_BYTES // 2**30} GiB")
                if size > _MAX_GROWTH * path.stat().st_size:
                    raise TrapwatchError(f"{path}: unpacks to more than {_MAX_GROWTH} times its size")
                manifest = read_manifest(_unpack(archive, _MANIFEST, _MAX_MANIFEST_BYTES), path)
                names = manifest.finder.file_names() + manifest.classifier.file_names()
                files = {name: _unpack(archive, name, MAX_BYTES) for name in names}
        except ValidationError as error:
            raise TrapwatchError(f"{path}: damaged bundle: in its manifest, {explain(error)}") from error
        except MemoryError as error:
            raise TrapwatchError(f"{path}: too large for the memory of this machine") from error
        except OSError as error:
            raise TrapwatchError(f"{path}: cannot read this bundle: {error.strerror}") from error
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
            raise TrapwatchError(f"{path}: damaged, or not a bundle: {error}") from error
        return cls.checked(manifest, files, path)

    @classmethod
    def checked(cls, manifest: Manifest, files: dict[str, bytes], origin: object) -> "Bundle":
        for name, content in files.items():
            if manifest.checksums.get(name) != checksum(content):
                raise TrapwatchError(f"{origin}: damaged bundle: {name} does not match its checksum")
        for name in (name for part in manifest.parts() for name in part.graphs.values()):
            if _EXTERNAL_DATA in files[name]:
                raise TrapwatchError(f"{origin}: {name} refers to a file outside the bundle")
        return cls(manifest, files)

    def save(self, path: Path, mode: int = 0o666) -> None:
        """Write it in one step, so that a trap never reads half a bundle."""
        checksums = {name: checksum(content) for name, content in self.files.items()}
        manifest = self.manifest.model_copy(update={"checksums": checksums}).model_dump_json(indent=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in {_MANIFEST: manifest.encode(), **self.files}.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        write_atomically(path, packed.getvalue(), mode)


def is_shipped(model: Path | str) -> bool:
    """Whether this is the name of a bundle in the package, rather than a path."""
    return str(model) in (STARTER.stem, FAST_STARTER)


def is_run(model: Path) -> bool:
    return model.is_dir() and not is_shipped(model)


def _unpack(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    """Reads no more than the entry says it holds. Python can bound that for deflate, but not for bzip2."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    with archive.open(entry) as file:
        return file.read(min(entry.file_size, most))


def read_manifest(content: bytes, path: object) -> Manifest:
    fields = json.loads(content)
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise TrapwatchError(f"{path}: bundle format {version} is newer than {FORMAT}: upgrade trapwatch")
    return Manifest.model_validate(fields)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
