import os
import shutil
from contextlib import ExitStack, closing

import pytest
from selenium import webdriver

from daemon.brokers import Mosquitto, find_mosquitto
from daemon.stand_ins import ScriptedTrap
from hub.feeding import Hub
from hub.servers import find_postgres, postgres_server
from hub.tabs import Tab
from support import need
from trapwatch_hub.database import Database

_QUIET = ["gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"]


@pytest.fixture(scope="session")
def empty_postgres():
    programs = find_postgres()
    need(programs, "PostgreSQL is not installed")
    with postgres_server(programs) as emptied:
        yield emptied


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "hub.db")
    return request.getfixturevalue("empty_postgres")()


@pytest.fixture
def database(location):
    with closing(Database(location)) as database:
        yield database


@pytest.fixture
def mosquitto(tmp_path):
    """A real broker, with the queue limit that it has by default."""
    program = find_mosquitto()
    need(program, "mosquitto is not installed")
    broker = Mosquitto(program, tmp_path)
    broker.start(extra=["max_queued_messages 1000"])
    yield broker
    broker.close()


@pytest.fixture
def start_hub(mosquitto, tmp_path):
    """Starts a hub in this process."""
    with ExitStack() as stack:
        yield lambda location=str(tmp_path / "hub.db"), **options: stack.enter_context(
            Hub(location, mosquitto.url, **options)
        )


@pytest.fixture
def hub(start_hub):
    return start_hub()


@pytest.fixture
def either_hub(start_hub, location):
    """On each kind of database."""
    return start_hub(location)


@pytest.fixture(scope="session")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    need(program and driver, "chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = ["--headless", "--no-first-run", *(f"--disable-{feature}" for feature in _QUIET)]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def tab(browser, hub):
    return Tab(browser, hub)


@pytest.fixture
def trap(tmp_path):
    return ScriptedTrap(tmp_path / "state")
