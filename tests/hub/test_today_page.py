"""Today, a trap's page and the report, in headless Chromium."""

import base64
import csv
import io
import re
import shlex

import pytest
from sqlalchemy import update

from daemon.brokers import wait_until
from daemon.stand_ins import START, small
from hub.cards import save_card
from hub.feeding import DAY, HOUR, answering, feed, live, lived
from hub.servers import Started
from hub.tabs import PHONE, Tab
from support import trapwatch
from trapwatch_core.protocol.messages import OFFLINE
from trapwatch_edge.tools.demo.simulated_trap import SimulatedTrap
from trapwatch_hub import schema
from trapwatch_hub.database import utc_now
from trapwatch_hub.tallies import monday_of

RULE = {"label": "whitefly", "count": 30, "window": "7d"}


def ago(span):
    """As the `day` of a shot."""
    return (utc_now() - span - START) / DAY


def rows_of(answer):
    return list(csv.DictReader(io.StringIO(answer.text)))


def test_today_the_chart_and_the_rule_show_one_figure(tab, hub, trap, mosquitto):
    """The first five were caught within 168 hours of the last photo, but seven calendar days before it."""
    zone = f"Etc/GMT{(utc_now().hour - 6 + 12) % 24 - 12:+}"  # where it is morning
    shots = [small(0, day=ago(7 * DAY - 12.5 * HOUR)), small(5, day=ago(7 * DAY - 15 * HOUR))]
    shots += [small(5 + 5 * step, day=ago((6 - step) * DAY)) for step in range(7)]
    trap.run(*shots, broker=mosquitto.url, rules=[RULE], timezone=zone)
    wait_until(
        lambda: hub.totals().get("t1") == {"whitefly": 35} and hub.get("/api/traps/t1")["state"]["totals"]
    )
    tab.open("/")
    tab.shows("whitefly: 35 in 7d, threshold 30")
    assert tab.text(".figure b") == "35"
    for by in ("day", "week"):
        tab.open(f"/traps/t1?by={by}")
        assert tab.chart()["Sum over 7d"][-1] == 35
    weeks = [
        int(row["count"]) for row in rows_of(hub.get("/exports/weekly.csv")) if row["label"] == "whitefly"
    ]
    assert weeks == [count for count in tab.chart()["Caught"] if count is not None]
    (row,) = rows_of(
        hub.get(f"/exports/by-trap.csv?weeks={len(weeks)}&week={hub.get('/api/traps/t1/days')[-1]['day']}")
    )
    assert [int(cell) for cell in list(row.values())[5:]] == weeks


def test_a_tile_counts_every_trap_that_has_its_status(tab, hub):
    hub.hear(dark := lived("a", [30, None, None]))
    feed(hub.database, dark.availability(OFFLINE))
    tab.open("/?status=blind")
    assert tab.text(".tile b") == "1|0|1|1|0|0" and tab.text("a.row .who b") == "a"


def test_an_old_alert_shows_its_date_below_the_live_traps_and_a_near_threshold_is_in_view(tab, hub):
    old, then = SimulatedTrap("old"), utc_now() - 172 * DAY
    for _ in range(22):
        old.catch(then)
    old.watch(then - HOUR, then)
    hub.hear(old, lived("near", [28], threshold=30))
    with hub.database.writing() as db:
        db.execute(update(schema.traps).where(schema.traps.c.name == "old").values(last_heard=then))
    tab.open("/")
    near, gone = tab.text("a.row").split("|")
    assert "28 in 7d, threshold 30" in near
    assert f"22 in 7d to {then.day} {then:%b %Y}" in gone and "not observed" in gone


def test_a_clean_card_is_a_zero_and_the_days_between_cards_are_not(tab, hub, trap, mosquitto):
    settings = {"broker": mosquitto.url, "mode": "cards", "timezone": "UTC"}
    trap.run(small(0, day=ago(7 * DAY)), **settings)
    wait_until(lambda: hub.totals() and hub.get("/api/traps/t1/days"))
    trap.run(small(19, day=ago(DAY * 0)), **settings)
    wait_until(lambda: len(hub.get("/api/traps/t1/days")) == 8)
    tab.open("/traps/t1")
    assert tab.chart()["Caught"][-8:] == [0, *[None] * 6, 19] and not any(
        tab.chart()["Hours observed"][-7:-1]
    )
    assert "No photo" in tab.text(".legend") and "Liner changed" not in tab.text("button")
    assert "Offline" not in tab.text()  # though it has signed off until next week
    rows = [row for row in rows_of(hub.get("/exports/weekly.csv")) if row["label"] == "whitefly"]
    assert [(row["count"], row["days_with_photo"]) for row in rows] == [("0", "1"), ("19", "1")]


def test_earlier_and_later_undo_each_other(tab, hub):
    hub.hear(lived("a", [1] * 100))
    tab.open("/traps/a")
    first = tab.text(".range"), tab.chart()
    tab.click(tab.all(".range a")[0])
    assert tab.chart()["Caught"] == [1] * 42
    tab.click(tab.all(".range a")[-1])
    assert (tab.text(".range"), tab.chart()) == first


def test_a_range_over_new_year_has_both_years(hub):
    trap = SimulatedTrap("a")
    trap.catch(START.replace(month=1, day=10))
    hub.hear(trap)
    assert re.search(r"Dec 2023 to 14 Jan 2024", hub.get("/traps/a").text)


def test_the_page_follows_the_trap_by_itself_and_shows_its_lure_and_one_new_liner(tab, hub, trap, mosquitto):
    with live(trap, mosquitto.url) as show:
        show(small(3, day=ago(3 * DAY)), small(3))
        wait_until(lambda: hub.totals().get("t1"))
        tab.open("/traps/t1")
        tab.click(tab.button("Lure changed"), confirm=True)
        today = utc_now().astimezone().date()
        tab.shows(f"In since {today.day} {today:%b %Y}", "#facts")
        for _ in range(2):
            tab.click(tab.button("Liner changed"), confirm=True)
            wait_until(lambda: not hub.get("/api/traps/t1")["commands_waiting"])
        wait_until(lambda: "Waiting" not in tab.text("#notices"))
    assert trap.liners() == [(1, "first"), (2, "commanded")]


def test_a_snapshot_on_request_is_of_the_card_that_was_counted_while_no_one_listened(
    tab, hub, trap, mosquitto
):
    trap.run(small(2), broker=mosquitto.url, mode="cards")
    trap.run(small(7), mode="cards")
    wait_until(lambda: hub.totals().get("t1"))
    tab.open("/traps/t1")
    tab.click(tab.button("Take a snapshot"))
    with live(trap, mosquitto.url, mode="cards"):
        tab.shows("7 whitefly", "#snapshot")
    hub.review(hub.get("/api/traps/t1/catches")[2:], "unknown")
    tab.open("/traps/t1")
    assert "7 unknown" in tab.text("#snapshot") and tab.all("#snapshot rect.role-unknown")


def test_corrections_for_an_offline_trap_show_as_waiting_with_one_figure(tab, hub):
    hub.hear(trap := lived("a", [36], threshold=30))
    feed(hub.database, trap.availability(OFFLINE))
    hub.review(hub.get("/api/traps/a/catches")[:30], "debris")
    tab.open("/")
    assert (
        "whitefly: 6 in 7d" in tab.text()
        and tab.text(".figure b") == "6"
        and "Corrections are waiting" in tab.text()
    )


def test_an_empty_hub_gives_a_command_that_runs_as_pasted(browser, tmp_path):
    save_card(tmp_path / "photos" / "1.jpg", 1)
    with Started("hub", "--broker", "embedded", "--broker-port", 0, "--db", tmp_path / "hub.db") as hub:
        (tab := Tab(browser, hub)).open("/")
        _, *command = shlex.split(tab.text("#first-command"))
        assert trapwatch(*command, "--state-dir", tmp_path / "state", cwd=tmp_path / "photos").returncode == 0
        wait_until(lambda: hub.totals().get("my-trap"))


def test_a_retired_trap_is_listed_and_can_come_back(tab, hub):
    hub.hear(lived("a", [1]))
    tab.open("/traps/a")
    tab.click(tab.button("Retire"), confirm=True)
    tab.open("/")
    assert "Every trap is retired" in tab.text()
    tab.click(tab.all(".more a")[0])
    tab.click(tab.all("a.row")[0])
    tab.click(tab.button("Bring it back"))
    assert not hub.get("/api/traps/a")["retired"]


@pytest.mark.parametrize("path", ["/", "/traps/a", "/review", "/report"])
def test_large_text_on_a_phone_does_not_scroll_sideways(tab, hub, path):
    hub.hear(lived("a", [3] * 20))
    tab.open(path, PHONE)
    tab.run("""
        const sizes = [...document.body.querySelectorAll("*")].map(x => [x, getComputedStyle(x).fontSize]);
        for (const [x, size] of sizes) x.style.fontSize = `calc(1.5 * ${size})`""")
    tab.assert_sound(PHONE[0])


def test_a_farm_has_blocks_treatments_and_a_report(tab, hub, mosquitto):
    key, monday = hub.get("/api/key"), monday_of(utc_now().date()) - 7 * DAY
    traps = [
        lived(name, [count] * 21, threshold=99, key=key) for name, count in (("a", 2), ("b", 5), ("c", 1))
    ]
    traps[1].service = ["lure-due"]
    hub.hear(*traps, lived("dark", [1] + [None] * 20))
    tab.open("/traps/a", PHONE)
    tab.fill("#details", display_name="=East gate", block="House 1", crop="Tomato")
    tab.click(tab.all("#details button")[0])
    for name in ("b", "dark"):
        hub.post(f"/api/traps/{name}/details", {"block": "house  1"})
    weeks = [hub.get(f"/api/traps/{name}")["last_7_days"]["whitefly"] for name in "ab"]
    tab.open("/")
    assert (
        f"Mean {sum(weeks) / 2:.1f} pests in 7 days, of 2 traps observed · worst b, {weeks[1]}"
        in tab.text(".block")
    )

    tab.click(tab.all(".block a")[0])
    tab.fill("#threshold", **{"rule": "whitefly", "rule.count": "30"})
    tab.click(tab.button("Set threshold"))
    tab.fill("#treatment", kind="Release of beneficials", text="Encarsia")
    tab.run("document.querySelector('[name=day]').value = arguments[0]", str(monday + DAY))
    tab.click(tab.button("Record"))
    with answering(mosquitto.url, traps[1]):
        tab.open("/traps/b?against=Macrolophus")
        tab.shows("From the hub", "#rules")
    assert set(tab.chart()["Macrolophus"][-21:]) == {0}
    drawn = tab.run("return JSON.parse(document.querySelector('canvas').dataset.chart)")
    assert drawn["treatments"][drawn["dates"].index(f"{(monday + DAY).day} {monday + DAY:%b}")] == [
        ["release", "Encarsia"]
    ]

    tab.open("/report?block=House 1")
    east, b, dark = (row.split() for row in tab.text(".report tbody").split("|"))
    assert east[-7:] == ["observed", "whitefly", "14", "99", "in", "7d", "same"] and "168" in east
    assert b[-7:] == ["whitefly", "35", "▲", "30", "in", "7d", "same"] and dark[-2:] == ["not", "observed"]
    assert "Encarsia" in tab.text() and "b: The lure is due" in tab.text()
    assert len(re.findall(rb"/Type /Page\b", base64.b64decode(tab.browser.print_page()))) == 1
    rows = rows_of(hub.get(f"/exports/by-trap.csv?block=House 1&week={monday}".replace(" ", "+")))
    assert [(row["name"], row[f"week of {monday}"]) for row in rows] == [
        ("'=East gate", "14"),
        ("b", "35"),
        ("dark", ""),
    ]
