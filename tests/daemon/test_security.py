"""TLS, client certificates and passwords, against a real mosquitto."""

import subprocess
from types import SimpleNamespace

import pytest
import trustme

from daemon.brokers import free_port
from daemon.stand_ins import scatter
from trapwatch_core.errors import TrapwatchError

PASSWORD = "s3cret wörd"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, ours, other = tmp_path_factory.mktemp("pems"), trustme.CA(), trustme.CA()
    client = ours.issue_cert("t1")
    blobs = {
        "ca": ours.cert_pem,
        "other_ca": other.cert_pem,
        "server": ours.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "misnamed": ours.issue_cert("elsewhere.example").private_key_and_cert_chain_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
        "stranger": other.issue_cert("t1").private_key_and_cert_chain_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: str(folder / name) for name in blobs})


def with_tls(mosquitto, pems, certificate, *more):
    port = free_port()
    files = [f"cafile {pems.ca}", f"certfile {certificate}", f"keyfile {certificate}"]
    mosquitto.restart(extra=[f"listener {port} 127.0.0.1", *files, *more])
    return f"mqtts://127.0.0.1:{port}"


def test_tls_trusts_only_the_given_authority_and_the_right_name(trap, mosquitto, pems):
    url = with_tls(mosquitto, pems, pems.misnamed)
    trap.run(scatter(2), broker=url, ca_file=pems.ca)
    url = with_tls(mosquitto, pems, pems.server)
    trap.run(broker=url, ca_file=pems.other_ca)
    trap.run(broker=url)
    assert ["cannot trust the broker" in problem for problem in trap.problems] == [True] * 3
    assert "mismatch" in trap.problems[0]

    listener = mosquitto.listen()
    assert trap.run(broker=url, ca_file=pems.ca).exit_code == 0
    listener.until()
    assert len(listener.payloads("catch")) == 2


def test_a_client_certificate(trap, mosquitto, pems):
    secure = {
        "broker": with_tls(mosquitto, pems, pems.server, "require_certificate true"),
        "ca_file": pems.ca,
    }
    assert trap.run(scatter(2), **secure).exit_code == 1
    assert trap.run(**secure, cert_file=pems.stranger).exit_code == 1
    assert trap.run(**secure, cert_file=pems.cert, key_file=pems.key).exit_code == 0


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"broker": "mqtt://127.0.0.1:{port}", "ca_file": "{file}"}, "not encrypted: use mqtts://"),
        ({"ca_file": "{file}"}, "cannot load the CA certificate"),
        ({"cert_file": "{file}"}, "expected a PEM certificate"),
        ({"key_file": "{file}"}, "needs a certificate file"),
        ({"password_file": "{file}"}, "needs a username"),
        ({"username": "t1", "password_file": "{file}.gone"}, "cannot read the password file"),
    ],
)
def test_a_login_that_cannot_work_stops_the_start(trap, tmp_path, settings, complaint):
    (tmp_path / "text").write_text("not a certificate")
    settings = {"broker": "mqtts://127.0.0.1:{port}"} | settings
    with pytest.raises(TrapwatchError, match=complaint):
        trap.run(
            **{key: text.format(port=free_port(), file=tmp_path / "text") for key, text in settings.items()}
        )


def test_a_password_from_a_file_or_the_environment_reaches_no_log(
    trap, mosquitto, tmp_path, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "t1", PASSWORD], check=True)
    mosquitto.restart(anonymous=False, extra=[f"password_file {tmp_path / 'users'}"])
    login = {"broker": mosquitto.url, "username": "t1"}

    monkeypatch.setenv("TRAPWATCH_MQTT_PASSWORD", "s3cret but wrong")
    assert trap.run(scatter(1), **login).exit_code == 1
    assert "refused the connection: Not authorized" in trap.problems[0]
    (tmp_path / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    assert trap.run(**login, password_file=str(tmp_path / "password")).exit_code == 0
    monkeypatch.setenv("TRAPWATCH_MQTT_PASSWORD", PASSWORD)
    assert trap.run(broker=mosquitto.url).exit_code == 1
    assert "no username is set" in trap.problems[-1]
    assert trap.run(**login).exit_code == 0
    assert "s3cret" not in caplog.text + str(trap.problems)
    assert b"s3cret" not in (trap.folder / "ledger.sqlite").read_bytes()
