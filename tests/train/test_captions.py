import pytest

from drawn import draw_crop, write_class_folders
from trapwatch.main import main
from trapwatch_core.data.examples import read_examples
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.tables import read_table
from trapwatch_train.captions import write_captions


def test_captioning_resumes_after_a_kill_and_feeds_training(tmp_path):
    photos, out, calls = write_class_folders(tmp_path / "photos", 2), tmp_path / "out" / "captions.csv", []

    def describe(picture):
        calls.append(picture)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return f'=caption, "number" {len(calls)}'

    with pytest.raises(KeyboardInterrupt):
        write_captions(photos, out, describe)
    out.write_bytes(out.read_bytes()[:-6])
    assert write_captions(photos, out, describe) == 0
    examples = read_examples([out])
    assert [example.text for example in examples] == [f'caption, "number" {n}' for n in (1, 2, 5, 6, 7, 8)]
    assert [example.label for example in examples] == ["aphid", "aphid", "mite", "mite", "other", "other"]


def test_a_users_own_file_is_not_written_over(tmp_path):
    (tmp_path / "mine.csv").write_text("path,label\n")
    with pytest.raises(TrapwatchError, match="choose another --out"):
        write_captions(write_class_folders(tmp_path / "photos", 1), tmp_path / "mine.csv", str)


def test_the_default_model_describes_the_pixels_and_not_the_name(tmp_path):
    for name in ("aphid.png", "mite.png"):
        draw_crop("mite", 0).save(tmp_path / name)
    assert main(["caption", str(tmp_path), "--out", str(tmp_path / "captions.csv"), "--max-tokens", "8"]) == 0
    first, second = (row["text"] for row in read_table(tmp_path / "captions.csv", ["text"]))
    assert first == second
    assert len(first.split()) >= 2
