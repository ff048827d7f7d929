import asyncio
import os
import re
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import psutil
import pytest
import trustme

from daemon.brokers import free_port, wait_until
from hub.feeding import lived
from hub.servers import Started
from support import trapwatch
from trapwatch_core.protocol.broker import BrokerAddress, BrokerError, Login
from trapwatch_core.protocol.embedded_broker import embedded_broker
from trapwatch_core.protocol.listening import Password
from trapwatch_core.protocol.mqtt import Publication, connect
from trapwatch_edge.tools.demo.simulated_trap import publication_of

NO_SECRETS = {name: value for name, value in os.environ.items() if not name.startswith("TRAPWATCH_")}


@pytest.mark.parametrize(
    ("flag", "advice"), [("--host", "TRAPWATCH_HUB_PASSWORD"), ("--broker-host", "TRAPWATCH_MQTT_PASSWORD")]
)
def test_no_other_address_than_loopback_without_a_password(flag, advice, tmp_path):
    flags = "--broker", "embedded", "--broker-port", 0, "--port", 0, "--db", tmp_path / "hub.db"
    result = trapwatch("hub", *flags, flag, "0.0.0.0", env=NO_SECRETS | {advice: ""})
    assert result.returncode == 1 and "needs a password" in result.stderr and advice in result.stderr


def test_the_embedded_broker_and_the_pages_listen_on_loopback_and_take_passwords(tmp_path):
    (tmp_path / "right").write_text("for traps\n")
    (tmp_path / "wrong").write_text("for trap\n")
    flags = "--broker", "embedded", "--broker-port", 0, "--password-file", tmp_path / "right"
    environment = NO_SECRETS | {"XDG_DATA_HOME": str(tmp_path), "TRAPWATCH_HUB_PASSWORD": "pâges"}
    with Started("hub", *flags, env=environment) as hub:
        sockets = psutil.Process(hub.process.pid).net_connections()
        assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"] * 2
        address = BrokerAddress.parse(re.search(r"mqtt://\S+", hub.printed)[0])
        for login in (Login(), Login("trap", str(tmp_path / "wrong"))):
            with pytest.raises(BrokerError, match="Not authorized"):
                connect(address, "trap", login=login)
        with closing(connect(address, "trap", login=Login("trap", str(tmp_path / "right")))) as connection:
            list(connection.publish([publication_of(event) for event in lived("a", [40]).events]))
        wait_until(lambda: '"totals":{"whitefly":40}' in hub.ask("/api/traps", password="pâges").text)

        paths = "/", "/api/traps", "/docs", "/openapi.json", "/exports/weekly.csv", "/api/catches/1/crop.jpg"
        for path in paths:
            assert [hub.ask(path, password=one).status for one in (None, "", "pages", "pâges")] == [
                401
            ] * 3 + [200]
        assert hub.ask("/", Authorization="Basic !é").status == 401
        assert hub.ask("/", password="pâges", Host="hub.example").status == 200
        hub.process.terminate()
        assert hub.process.wait(60) == 143
    assert (tmp_path / "trapwatch" / "hub.db").is_file()


def test_the_embedded_broker_hangs_up_on_a_packet_of_absurd_size(monkeypatch):
    monkeypatch.setattr("trapwatch_core.protocol.embedded_broker._LARGEST_PACKET", 5000)
    with embedded_broker() as address, closing(connect(address, "a")) as connection:
        assert connection.send(Publication("t", "x" * 4000)) is None
        with pytest.raises(BrokerError, match="closed the connection"):
            connection.send(Publication("t", "x" * 6000))


def test_every_change_needs_a_same_site_request(hub):
    hub.hear(lived("a", [1]))
    paths = hub.get("/openapi.json")["paths"]
    changes = [
        path.format(trap="a", action="snapshot", number=1) for path in paths if paths[path].keys() != {"get"}
    ]
    assert len(changes) >= 20
    body = {"verdicts": [{"catch": 1, "label": "debris"}]}
    for path in changes:
        for headers in (
            {},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1", "X_Requested_With": "curl"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": f"{hub.url}.example"},
            {"Origin": hub.url, "Sec_Fetch_Site": "same-site"},  # another port of this machine
        ):
            assert hub.ask(path, "POST", body, **headers).status == 403
    trap = hub.get("/api/traps/a")
    assert (trap["totals"], trap["commands_waiting"], trap["retired"]) == ({"whitefly": 1}, {}, False)
    assert hub.ask("/api/reviews", "POST", body, Sec_Fetch_Site="same-origin").status == 200
    assert hub.ask("/api/reviews", "POST", Origin=hub.url, Content_Length="9999999").status == 413


def test_with_no_password_it_answers_only_to_its_own_name(hub):
    hosts = {"localhost:80": 200, "[::1]:80": 200, "rebound.example": 403, "127.0.0.1.example": 403, "[": 403}
    assert {host: hub.ask("/api/traps", Host=host).status for host in hosts} == hosts


def test_odd_requests_get_an_answer_and_no_crash(either_hub):
    hub = either_hub
    hub.hear(lived("a", [1]))
    answers = {
        "/traps/%00": 404,
        "/traps/a'%20OR%20'1'='1": 404,
        "/traps/a?until=0001-01-01": 422,
        "/traps/a?until=3000-12-31&by=week&label=%00": 200,
        "/review?label=%00": 422,
        "/review?trap=nobody&skip=99999": 200,
        "/?find=%00&skip=500": 200,
        "/api/catches/99999999999999999999/crop.jpg": 422,
        "/api/catches/9999999999999/crop.jpg": 404,
        "/api/traps/a/catches?after=9999999999999": 200,
        "/api/traps/a/snapshot.jpg": 404,
    }
    assert {path: hub.ask(path, Accept="text/html").status for path in answers} == answers
    assert hub.ask("/api/traps/nobody/commands/snapshot", "POST", Origin=hub.url).status == 404
    assert hub.ask("/api/reviews/9999999999999/undo", "POST", Origin=hub.url).status == 404


@pytest.mark.parametrize("flag", ["--page-password-file", "--password-file"])
def test_an_empty_password_file_is_refused(flag, tmp_path):
    (tmp_path / "empty").write_text("\n")
    flags = "--broker", "embedded", "--broker-port", 0, "--port", 0, "--db", tmp_path / "hub.db"
    result = trapwatch("hub", *flags, flag, tmp_path / "empty", env=NO_SECRETS)
    assert result.returncode == 1 and f"{flag} is empty" in result.stderr


def test_the_pages_and_the_embedded_broker_speak_tls(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "hub.pem")
    flags = (
        "--broker",
        "embedded",
        "--broker-port",
        port,
        "--db",
        tmp_path / "hub.db",
        "--tls-cert",
        tmp_path / "hub.pem",
    )
    with Started("hub", *flags, env=NO_SECRETS) as hub:
        with pytest.raises(BrokerError):
            connect(BrokerAddress("127.0.0.1", port), "plain")
        with closing(
            connect(BrokerAddress("127.0.0.1", port, tls=True), "trap", login=Login(ca_file=ca))
        ) as link:
            list(link.publish([publication_of(event) for event in lived("a", [4]).events]))
        pages = HTTPSConnection(
            hub.url.removeprefix("https://"), context=ssl.create_default_context(cafile=ca)
        )
        with closing(pages):
            wait_until(
                lambda: pages.request("GET", "/api/traps") or b'"whitefly":4' in pages.getresponse().read()
            )


def test_guesses_from_one_address_wait_their_turn_and_hold_up_no_other(monkeypatch):
    events, sleep = [], asyncio.sleep

    async def pause(seconds):
        events.append(seconds)
        await sleep(0)
        events.append("woke")

    async def guess(word, address):
        if await password.accepts(word, address):
            events.append(address)

    async def all_at_once():
        await asyncio.gather(
            *(guess(b"wrong", "a") for _ in range(5)), guess(b"right", "a"), guess(b"right", "b")
        )

    password = Password("right")
    monkeypatch.setattr(asyncio, "sleep", pause)
    asyncio.run(all_at_once())
    assert events == [0.25, "b", "woke", 0.5, "woke", 1, "woke", 2, "woke", 2, "woke", "a"]
