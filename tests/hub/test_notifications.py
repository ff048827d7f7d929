"""Against a real SMTP server and a real webhook, on loopback."""

import base64
import email
import email.policy
import json
import re
import threading
from datetime import datetime, time, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from sqlalchemy import func, select, update

from daemon.brokers import free_port, wait_until
from hub.feeding import CROP, DAY, HOUR, JPEG, feed, lived
from hub.tabs import MARKUP, PHONE, Tab
from support import trapwatch
from trapwatch_core.protocol.messages import Alert, Snapshot
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap
from trapwatch_hub import schema
from trapwatch_hub.database import utc_now
from trapwatch_hub.notifications import notices, sending
from trapwatch_hub.notifications.destinations import read_file
from trapwatch_hub.tallies import monday_of


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (hook.refused if hook.is_down else hook.got).append(body)
            self.send_response(500 if hook.is_down else 200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hook = SimpleNamespace(
            url=f"json://me:s3cret@127.0.0.1:{server.server_port}/t0ken", got=[], refused=[], is_down=False
        )
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield hook
        server.shutdown()


@pytest.fixture
def mailbox():
    class Handler:
        async def handle_DATA(self, server, session, envelope):
            box.got.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(Handler(), "127.0.0.1", free_port())
    box = SimpleNamespace(
        url=f"mailto://127.0.0.1:{server.port}?format=html&from=hub@farm.test&to=me@farm.test", got=[]
    )
    server.start()
    yield box
    server.stop()


@pytest.fixture
def to(tmp_path):
    def options(*lines):
        (tmp_path / "notify.txt").write_text("\r\n".join(["# Who is told", "", *lines]), "utf-8-sig")
        return {"destinations": read_file(tmp_path / "notify.txt"), "url": "https://hub.farm.test/"}

    return options


def test_a_name_may_hold_a_colon_and_a_url_may_be_quoted_or_hold_an_equals_sign(to):
    lines = "Adviser: Ana = json://127.0.0.1:9/a", '"json://127.0.0.1:9/b?method=PUT"'
    assert [one.name for one in to(*lines)["destinations"]] == ["Adviser: Ana (JSON)", "Line 4 (JSON)"]


def over(name, when=None):
    trap, when = SimulatedTrap(name, threshold=3), when or utc_now()
    for _ in range(4):
        trap.catch(when)
    trap.watch(when - HOUR, when)
    return trap


def all_sent(hub):
    def waiting():
        with hub.database.reading() as db:
            return db.scalar(select(func.count()).where(schema.notices.c.sent.is_(None)))

    wait_until(lambda: not waiting())


def test_an_alert_arrives_by_mail_and_webhook_with_its_facts_a_link_and_a_picture(
    start_hub, to, webhook, mailbox
):
    hub, trap = start_hub(**to(webhook.url, mailbox.url)), over("north 1")
    feed(hub.database, Snapshot(trap=trap.name, time=utc_now(), image=CROP, width=24, height=20, boxes=[]))
    hub.post("/api/traps/north%201/details", {"display_name": MARKUP})
    hub.hear(trap)
    hub.hear(trap)
    all_sent(hub)
    (posted,), (mail,) = webhook.got, mailbox.got
    assert posted["title"] == mail["Subject"] == f"{MARKUP}: whitefly has reached its threshold"
    assert "whitefly: 4 caught in 7d, reaching the threshold of 3" in posted["message"]
    assert posted["message"].endswith("https://hub.farm.test/traps/north%201")
    assert (
        base64.b64decode(posted["attachments"][0]["base64"])
        == next(mail.iter_attachments()).get_content()
        == JPEG
    )
    page = mail.get_body(["html"]).get_content()
    assert "&lt;img" in page and "<img" not in page


def test_a_message_is_retried_and_outlasts_a_restart(start_hub, location, to, webhook):
    webhook.is_down = True
    with start_hub(location, **to(webhook.url)) as hub:
        hub.hear(over("a"))
        wait_until(lambda: len(webhook.refused) == 2, seconds=15)
        wait_until(lambda: "keeps trying" in hub.get("/notifications").text)
    webhook.is_down = False
    all_sent(start_hub(location, **to(webhook.url)))
    assert len(webhook.got) == 1


def test_several_hubs_send_each_message_once(start_hub, location, to, webhook):
    hubs = [start_hub(location, share=name, **to(webhook.url)) for name in "abc"]
    for hub, name in zip(hubs, "xyz", strict=True):
        hub.hear(over(name))
    all_sent(hubs[0])
    assert sorted(one["title"][0] for one in webhook.got) == ["x", "y", "z"]


def test_a_replay_is_one_summary(start_hub, to, webhook, monkeypatch):
    monkeypatch.setattr(sending, "_BACKLOG_LULL", HOUR)
    hub = start_hub(**to(webhook.url))
    for number in range(40):
        hub.hear(over(f"trap {number}", utc_now() - (50 - number) * DAY))
    monkeypatch.setattr(sending, "_BACKLOG_LULL", 0 * HOUR)
    all_sent(hub)
    (summary,) = webhook.got
    assert summary["title"] == "40 alerts from 40 traps" and "trap 39: whitefly: 4" in summary["message"]


def test_a_trap_that_goes_silent_or_blind_is_told_once(start_hub, location, to, webhook):
    hub = start_hub(location, **to(webhook.url))
    hub.hear(lived("quiet", [1]), lived("well", [1]), dark := lived("dark", [1]))
    fields = {"type": "service", "rule": "blind", "label": None, "role": None, "window": "24h", "count": 24}
    feed(
        hub.database,
        dark.add(Alert, utc_now(), threshold=24, state="raised", message="it cannot see", **fields),
    )
    with hub.database.writing() as db:
        db.execute(
            update(schema.traps).where(schema.traps.c.name == "quiet").values(last_heard=utc_now() - HOUR)
        )
    for _ in range(2):
        with hub.database.writing() as db:
            notices.of_silence(db, utc_now())
        all_sent(hub)
    assert sorted(one["title"] for one in webhook.got) == ["dark: it cannot see", "quiet has gone silent"]


def test_the_page_hides_secrets_sends_a_test_and_chooses_what_goes_where(start_hub, browser, to, webhook):
    hub = start_hub(**to(f"Packing shed = {webhook.url}"))
    hub.hear(lived("a", [5] * 21, threshold=30, zone="UTC"), lived("b", [1]), lived("c", [1]))
    all_sent(hub)
    webhook.got.clear()
    for name, block in (("a", "North"), ("b", "North"), ("c", "South")):
        hub.post(f"/api/traps/{name}/details", {"block": block})
    (tab := Tab(browser, hub)).open("/notifications", PHONE)
    tab.assert_sound(PHONE[0])
    assert "Packing shed" in tab.text() and not re.search("s3cret|t0ken", tab.browser.page_source)
    for value in ("North", "report"):
        tab.all(f"[value={value}]")[0].click()
    tab.click(tab.button("Save"))
    tab.click(tab.button("Send a test"))
    hub.hear(over("b"), over("c"))
    morning = datetime.combine(monday_of(utc_now().date()), time(8), timezone.utc)
    for now in (morning - 2 * HOUR, morning, morning + DAY):
        with hub.database.writing() as db:
            notices.of_report(db, now)
    all_sent(hub)
    test, report, alert = sorted(webhook.got, key=lambda one: one["title"])
    assert test["title"] == "A test from trapwatch" and alert["title"].startswith("b: whitefly")
    assert (
        "Over a weekly threshold: a: whitefly 35" in report["message"]
        and "/report?block=North" in report["message"]
    )


@pytest.mark.parametrize(("text", "why"), [("", "has no URL"), ("\nnonsense://s3cret", "line 2")])
def test_a_bad_notify_file_is_explained_without_its_secrets(tmp_path, text, why):
    (tmp_path / "notify.txt").write_text(text)
    result = trapwatch("hub", "--broker", "embedded", "--notify-file", tmp_path / "notify.txt")
    assert result.returncode == 1 and why in result.stderr and "s3cret" not in result.stderr
