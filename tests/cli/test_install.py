"""The base install, in an environment of its own and outside the checkout."""

import subprocess
import sys

import pytest

from support import REPOSITORY, json_lines, need


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_detect_and_teach_work_with_no_torch_and_no_download(form, data, tmp_path):
    need((REPOSITORY / ".git").exists(), "this is not a git checkout")
    source = f"git+file://{REPOSITORY}"
    if form == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, REPOSITORY, check=True)
        (source,) = tmp_path.glob("*.whl")
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent, check=True)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        programs / "python",
        "install",
        "--no-compile",
        source,
        check=True,
    )

    away = {"cwd": tmp_path, "env": {"HOME": str(tmp_path)}}
    result = run(programs / "trapwatch", "detect", data / "cards-spohf/train/IMG_0107.jpg", "--json", **away)
    assert result.stderr == ""
    assert len(json_lines(result)[0]["insects"]) > 20
    result = run(programs / "trapwatch", "teach", data / "crops-debris", "--out", "my.trapmodel", **away)
    assert result.returncode == 0 and (tmp_path / "my.html").exists(), result.stderr
    assert not (tmp_path / ".cache" / "huggingface").exists()
    assert "No module named 'torch'" in run(programs / "python", "-c", "import torch", **away).stderr
    assert (
        "needs the 'train' extra"
        in run(programs / "trapwatch", "train", "finder", ".", "--out", "r", **away).stderr
    )
