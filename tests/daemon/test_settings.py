from datetime import timedelta

import pytest

from support import REPOSITORY
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.mqtt import BrokerAddress
from trapwatch_edge.settings import Settings, load_settings
from trapwatch_edge.trap_settings import parse_window

EXAMPLE = REPOSITORY / "edge_runtime" / "deploy" / "trap.toml"
RULE = '[[rules]]\nlabel = "whitefly"\n'


def test_the_example_loads_and_shows_every_key():
    settings = load_settings(EXAMPLE, {})
    assert settings.source == str(EXAMPLE.parent / "photos")
    assert (settings.roles, settings.rules[0].count) == ({"Nesidiocoris": "pest"}, 20)
    assert all(key in EXAMPLE.read_text() for key in Settings.model_fields)


def test_flags_override_the_file():
    settings = load_settings(EXAMPLE, {"source": "elsewhere", "trap_id": "007", "broker": None})
    assert (settings.source, settings.trap_id) == ("elsewhere", "007")
    assert settings.broker == "mqtt://localhost:1883"


def test_a_file_saved_by_notepad(tmp_path):
    file = tmp_path / "trap.toml"
    file.write_bytes('trap_id = "Gewächshaus"\r\nmode = "cards"\r\n'.encode("utf-8-sig"))
    assert load_settings(file, {}).trap_id == "Gewächshaus"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('brokr = "x"', "brokr: unknown key"),
        ('mode = "visits"', "mode: .*'sticky' or 'cards'.*visits"),
        ('timezone = "Europe/Amsterdm"', "timezone: .*Amsterdm"),
        ('timezone = "Europe"', "timezone: "),
        ("trap_id = 7", "trap_id: .*string"),
        ('trap_id = "a/b"', "trap_id: 'a/b' cannot go in a topic"),
        ('trap_id = ".."', "trap_id: "),
        ('topic_prefix = "traps/#"', "topic_prefix: "),
        ('broker = "ws://localhost"', "broker: .*mqtts"),
        ('broker = "mqtt://localhost:port"', "broker: expected mqtt://HOST:PORT"),
        ('source = "rtsp://localhost/camera"', "source: .*streams"),
        ('[roles]\nwhitefly = "enemy"', "roles.whitefly: .*enemy"),
        ('[roles]\nmode = "cards"', "mode belongs above"),
        (RULE + 'count = 0\nwindow = "7d"', "rules.0.count: "),
        (RULE + 'count = true\nwindow = "7d"', "rules.0.count: "),
        (RULE + 'count = 5\nwindow = "7"', "rules.0.window: .*'7d'"),
        (RULE + 'count = 5\nwindow = "0d"', "rules.0.window: "),
        (RULE + "count = 5", "rules.0.window: .*required"),
        (RULE + 'role = "pest"\ncount = 5\nwindow = "7d"', "either label or role"),
        ("mode = sticky", "not valid TOML.*line 1"),
    ],
)
def test_a_wrong_setting_is_named_in_one_line(tmp_path, text, complaint):
    file = tmp_path / "trap.toml"
    file.write_text(text)
    with pytest.raises(TrapwatchError, match=rf"trap\.toml: .*{complaint}") as error:
        load_settings(file, {})
    assert "\n" not in str(error.value)


def test_a_password_in_the_url_is_refused_without_being_shown():
    with pytest.raises(TrapwatchError, match="does not go in the URL") as error:
        load_settings(None, {"broker": "mqtt://me:secret@localhost"})
    assert "secret" not in str(error.value)


def test_broker_addresses():
    assert BrokerAddress.parse("localhost") == BrokerAddress("localhost", 1883)
    assert str(BrokerAddress.parse("mqtt://[::1]:1884/")) == "mqtt://[::1]:1884"


def test_windows():
    assert [parse_window(text) for text in ("90m", "1.5h", "2w")] == [
        timedelta(hours=h) for h in (1.5, 1.5, 336)
    ]
