import re
from datetime import timedelta
from typing import get_args

import pytest
from pydantic import BaseModel

from support import REPOSITORY
from trapwatch_core.errors import TrapwatchError
from trapwatch_core.protocol.broker import BrokerAddress
from trapwatch_core.protocol.windows import parse_window
from trapwatch_edge.settings import Settings, load_settings

EXAMPLE = REPOSITORY / "edge_runtime" / "deploy" / "trap.toml"
RULE = '[[rules]]\nlabel = "whitefly"\n'


def keys_of(model):
    for name, field in model.model_fields.items():
        yield name
        for inner in (field.annotation, *get_args(field.annotation)):
            if not get_args(inner) and isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from keys_of(inner)


def test_the_example_shows_every_key_with_a_value_that_loads(tmp_path):
    assert load_settings(EXAMPLE, {}).is_live
    text = re.sub(r"(?m)^# (\w+ = |\[\[?\w+\])", r"\1", EXAMPLE.read_text())
    (tmp_path / "trap.toml").write_text(text)
    settings = load_settings(tmp_path / "trap.toml", {})
    assert settings.ca_file == str(tmp_path / "ca.pem") and settings.roles == {"Nesidiocoris": "pest"}
    assert [key for key in keys_of(Settings) if not re.search(rf"(?m)^({key} = |\[+{key}\])", text)] == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("photos", "{}/photos"),
        ("watch:photos", "watch:{}/photos"),
        ("usb:0", "usb:0"),
        ("./usb:0", "{}/usb:0"),
    ],
)
def test_a_source_counts_from_the_file_unless_it_is_a_camera(tmp_path, source, expected):
    (tmp_path / "trap.toml").write_text(f'source = "{source}"')
    assert load_settings(tmp_path / "trap.toml", {}).source == expected.format(tmp_path)


def test_flags_override_the_file():
    settings = load_settings(EXAMPLE, {"source": "elsewhere", "trap_id": "007", "broker": None})
    assert (settings.source, settings.trap_id) == ("elsewhere", "007")
    assert settings.broker == "mqtt://localhost:1883"


def test_a_tilde_that_the_shell_leaves_in_a_flag_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/grower")
    flags = {"source": "watch:~/photos", "state_dir": "~/state"}
    for settings in (load_settings(None, flags), load_settings(EXAMPLE, flags)):
        assert (settings.source, settings.state_dir) == ("watch:/home/grower/photos", "/home/grower/state")


def test_a_file_saved_by_notepad(tmp_path):
    file = tmp_path / "trap.toml"
    file.write_bytes('trap_id = "Gewächshaus"\r\nmode = "cards"\r\n'.encode("utf-8-sig"))
    assert load_settings(file, {}).trap_id == "Gewächshaus"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('brokr = "x"', "brokr: unknown key"),
        ('mode = "moths"', "mode: .*'sticky'.*moths"),
        ('timezone = "Europe/Amsterdm"', "timezone: .*Amsterdm"),
        ('timezone = "Europe"', "timezone: "),
        ("trap_id = 7", "trap_id: .*string"),
        ('trap_id = "a/b"', "trap_id: 'a/b' cannot go in a topic"),
        ('trap_id = ".."', "trap_id: "),
        ('topic_prefix = "traps/#"', "topic_prefix: "),
        ('broker = "ws://localhost"', "broker: .*mqtts"),
        ('broker = "mqtt://localhost:port"', "broker: expected mqtt://HOST:PORT"),
        ('source = "http://localhost/camera"', "source: .*only rtsp://"),
        ('source = "usb:front"', "source: .*as in 'usb:0'"),
        ('source = "watch:"', "source: expected a path"),
        ('model = "models\\traps"', "model: expected a path"),
        (r"state_dir = 'C:\traps'", "state_dir: .*Windows"),
        ('state_dir = "C:/traps"', "state_dir: .*Windows"),
        (r"source = 'watch:photos\cards'", "source: .*Windows"),
        (r'source = "C:\Users"', "not valid TOML.*write paths with /"),
        ('interval = "10m"', r"interval belongs under \[camera\]"),
        ('[camera]\ninterval = "10"', "camera.interval: .*'30m'"),
        ('[camera]\nactive_hours = "6-20"', "camera.active_hours: .*06:00-20:30"),
        ('[camera]\nactive_hours = "06:00-24:30"', "camera.active_hours: "),
        ('[camera]\nlamp_on = ["true"]', "lamp_on and lamp_off go together"),
        ("[camera]\nsize = [640]", "camera.size: "),
        ('[roles]\nwhitefly = "enemy"', "roles.whitefly: .*enemy"),
        ('[roles]\nmode = "cards"', "mode belongs above"),
        (RULE + 'count = 0\nwindow = "7d"', "rules.0.count: "),
        (RULE + 'count = true\nwindow = "7d"', "rules.0.count: "),
        (RULE + 'count = 5\nwindow = "7"', "rules.0.window: .*'7d'"),
        (RULE + 'count = 5\nwindow = "0d"', "rules.0.window: "),
        (RULE + "count = 5", "rules.0: .*needs window"),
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


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"broker": "mqtt://me:secret@localhost"}, "does not go in the URL"),
        ({"password": "secret"}, "goes in password_file"),
        ({"source": "rtsp://me:secret/1@localhost/card"}, "%2F"),
        ({"source": "http://me:secret@localhost/card"}, "only rtsp://"),
    ],
)
def test_a_misplaced_password_is_refused_without_being_shown(values, complaint):
    with pytest.raises(TrapwatchError, match=complaint) as error:
        load_settings(None, values)
    assert "secret" not in str(error.value)


def test_broker_addresses():
    assert BrokerAddress.parse("localhost") == BrokerAddress("localhost", 1883)
    assert str(BrokerAddress.parse("mqtts://farm.example")) == "mqtts://farm.example:8883"
    assert str(BrokerAddress.parse("mqtt://[::1]:1884/")) == "mqtt://[::1]:1884"


def test_windows():
    assert [parse_window(text) for text in ("90m", "1.5h", "2w")] == [
        timedelta(hours=h) for h in (1.5, 1.5, 336)
    ]
