import os
from pathlib import Path

import pytest

from support import REPOSITORY, need


@pytest.fixture(scope="session")
def data():
    """The folder of real photos."""
    folder = Path(os.environ.get("TRAPWATCH_DATA", REPOSITORY.parent / "shared" / "data"))
    need((folder / "cards-spohf").is_dir(), f"the real photos are not in {folder}; set TRAPWATCH_DATA")
    return folder
