import json
import tracemalloc
import zipfile

import pytest

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.model.bundle import STARTER, Bundle


def altered(path, change):
    with zipfile.ZipFile(STARTER) as source:
        files = {name: source.read(name) for name in source.namelist()}
    manifest = json.loads(files.pop("manifest.json"))
    change(manifest, files)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"manifest.json": json.dumps(manifest), **files}.items():
            archive.writestr(name, content)
    return path


def test_the_starter_is_small_credited_and_free_of_its_makers_paths():
    starter = Bundle.open()
    shipped = [*STARTER.parent.glob("*.trapmodel"), *STARTER.parent.glob("*.npz")]
    assert len(shipped) == 3 and sum(file.stat().st_size for file in shipped) <= 30_000_000
    assert starter.manifest.classifier.roles == {
        "whitefly": "pest",
        "Macrolophus": "beneficial",
        "Nesidiocoris": "beneficial",
        "other insect": "other",
        "debris": "debris",
    }
    assert (len(starter.manifest.finder.credits), len(starter.manifest.classifier.credits)) == (6, 4)
    assert not any(
        b"site-packages" in content or b".py" + b'", line' in content for content in starter.files.values()
    )


def test_saving_and_opening_changes_nothing(tmp_path):
    Bundle.open().save(tmp_path / "copy.trapmodel")
    assert Bundle.open(tmp_path / "copy.trapmodel") == Bundle.open()


def test_the_id_follows_the_settings(tmp_path):
    other = altered(tmp_path / "m.trapmodel", lambda manifest, _: manifest["finder"].update(min_score=0.9))
    assert Bundle.open(other).id != Bundle.open().id


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest, _: manifest.update(format=3, finder=None), "format 3 is newer than 2: upgrade"),
        (lambda manifest, _: manifest["finder"].pop("min_score"), "finder.min_score"),
        (
            lambda _, files: files.update({"finder.float32.onnx": b"x"}),
            "finder.float32.onnx does not match its checksum",
        ),
        (lambda _, files: files.pop("classifier.float32.onnx"), "classifier.float32.onnx"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(tmp_path, change, cause):
    with pytest.raises(TrapwatchError, match=cause):
        Bundle.open(altered(tmp_path / "m.trapmodel", change))


def test_half_a_download_is_refused(tmp_path):
    (tmp_path / "m.trapmodel").write_bytes(STARTER.read_bytes()[:100_000])
    with pytest.raises(TrapwatchError, match="damaged, or not a bundle"):
        Bundle.open(tmp_path / "m.trapmodel")


def test_a_graph_that_would_read_a_file_is_refused(tmp_path):
    onnx = pytest.importorskip("onnx")
    starter = Bundle.open()
    name = starter.manifest.classifier.graphs["float32"]
    graph = onnx.load_from_string(starter.files[name])
    onnx.external_data_helper.set_external_data(graph.graph.initializer[0], "secret.txt")
    Bundle(starter.manifest, starter.files | {name: graph.SerializeToString()}).save(tmp_path / "m.trapmodel")
    with pytest.raises(TrapwatchError, match="a file outside the bundle"):
        Bundle.open(tmp_path / "m.trapmodel")


def test_a_bundle_zipped_again_opens_but_one_that_swells_is_refused(tmp_path):
    with (
        zipfile.ZipFile(STARTER) as source,
        zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name), compresslevel=1)
    assert Bundle.open(tmp_path / "m").id == Bundle.open().id
    with zipfile.ZipFile(tmp_path / "m", "a", zipfile.ZIP_DEFLATED) as copy:
        copy.writestr("padding", bytes(15 * STARTER.stat().st_size), compresslevel=1)
    with pytest.raises(TrapwatchError, match="more than 10 times its size"):
        Bundle.open(tmp_path / "m")


@pytest.mark.parametrize("packing", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_an_entry_that_lies_about_its_size_is_refused_without_being_unpacked(tmp_path, packing):
    manifest = Bundle.open().manifest
    name = manifest.finder.file_names()[0]
    with zipfile.ZipFile(tmp_path / "m", "w", packing, compresslevel=1) as archive:
        archive.writestr("manifest.json", manifest.model_dump_json(), zipfile.ZIP_STORED)
        archive.writestr(name, bytes(64 * 2**20))
        archive.getinfo(name).file_size = 1000
    tracemalloc.start()
    try:
        with pytest.raises(TrapwatchError, match="damaged"):
            Bundle.open(tmp_path / "m")
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_a_save_that_cannot_reach_the_disk_leaves_the_old_bundle_and_no_litter(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("no space left")

    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="no space"):
        Bundle.open().save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
