"""Puts exported runs together as a bundle."""

from collections.abc import Sequence
from pathlib import Path

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import Bundle, Manifest, Part
from trapwatch_export.classifier_part import export_classifier
from trapwatch_export.embedder import export_embedder
from trapwatch_export.finder_part import export_finder
from trapwatch_train.kinds import kind_of


def export_bundle(sources: Sequence[Path], out: Path, base: Path | None = None) -> None:
    """A part that no run gives comes from `base`, by default the starter: a bundle always runs on a trap."""
    roles = [kind_of(run).exported_as for run in sources]
    if roles == ["embedder"]:
        return export_embedder(sources[0], out)
    for run, role in zip(sources, roles, strict=True):
        if role not in ("finder", "classifier"):
            raise TrapwatchError(f"{run}: a run of this kind cannot be exported in a bundle")
    if len(set(roles)) < len(roles):
        raise TrapwatchError("a bundle holds one finder and one classifier: give at most one run of each")
    if out.is_dir():
        raise TrapwatchError(f"{out}: is a folder; --out takes a file name, such as my.trapmodel")
    parts: dict[str, tuple[Part, dict[str, bytes]]] = {}
    if len(sources) < 2:
        donor = Bundle.open(base)
        parts = {
            "finder": (donor.manifest.finder, donor.files),
            "classifier": (donor.manifest.classifier, donor.files),
        }
    for run, role in zip(sources, roles, strict=True):
        parts[str(role)] = export_finder(run) if role == "finder" else export_classifier(run)
    manifest = Manifest.model_validate({"name": out.stem} | {role: part for role, (part, _) in parts.items()})
    if manifest.finder.verifier and not manifest.classifier.head:  # a trap not yet upgraded can run it
        manifest = manifest.model_copy(update={"format": 1})
    Bundle(
        manifest, {name: files[name] for part, files in parts.values() for name in part.file_names()}
    ).save(out)
