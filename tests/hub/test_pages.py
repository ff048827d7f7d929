"""The pages in headless Chromium."""

from urllib.parse import quote

import pytest
from selenium.webdriver import ActionChains, Keys

from daemon.brokers import wait_until
from hub.feeding import CROP, JPEG, answering, delivery_of, feed, lived
from hub.tabs import CHART, DESKTOP, MARKUP, PHONE
from trapwatch_core.protocol.messages import Alert, LabelledBox, Snapshot
from trapwatch_hub.database import utc_now
from trapwatch_hub.intake.reading import Delivery


def snapshot_of(name, label):
    boxes = [LabelledBox(box=(100, 50, 300, 150), label=label, role="pest")]
    return Snapshot(trap=name, time=utc_now(), image=CROP, width=1000, height=500, boxes=boxes)


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_every_page_fits_loads_nothing_from_elsewhere_and_shows_markup_as_text(tab, hub, size):
    trap = lived(MARKUP, [2, None, 30])
    trap.catch(utc_now(), MARKUP, role=MARKUP, model=MARKUP, crop=CROP)
    trap.catch(utc_now(), "</script>" + "W" * 90, crop=CROP)
    texts = dict.fromkeys(["rule", "label", "role", "window", "message"], MARKUP)
    trap.blind, trap.service = MARKUP, [MARKUP]
    hub.hear(trap, lived("W" * 64, [1]))
    alert = trap.add(Alert, utc_now(), count=1, threshold=1, state="raised", **texts)
    feed(
        hub.database,
        alert,
        snapshot_of(MARKUP, MARKUP),
        Delivery(f"trapwatch/{MARKUP}/catch", MARKUP.encode()),
    )
    name = quote(MARKUP, safe="")
    own = [f"/traps/{name}?label={name}", f"/traps/{name}?by=week", f"/review?trap={name}"]
    feed(hub.database, *trap.photo(utc_now(), JPEG, 24, 20))
    hub.post(f"/api/traps/{name}/details", dict.fromkeys(["display_name", "block", "crop"], MARKUP))
    hub.post(
        "/api/treatments", {"block": MARKUP, "day": str(utc_now().date()), "kind": "note", "text": MARKUP}
    )
    hub.post("/api/thresholds", {"block": MARKUP, "rule": {"label": MARKUP, "count": 3, "window": "7d"}})
    own += [f"/block?name={name}", f"/report?week={utc_now().date()}", "/photos/1", "/review?like=1"]
    for path in [
        f"/?find={name}",
        "/",
        *own,
        "/review/groups",
        "/labels",
        "/models",
        "/exports",
        "/set-aside",
    ]:
        tab.open(path, size)
        tab.assert_sound(size[0])
        typed = "[...document.querySelectorAll('input')].map(field => field.value)"
        assert MARKUP in tab.run(f"return document.body.textContent + {typed}") and not tab.all("#injected")
    tab.open("/", size)
    tab.all("a.row")[0].click()
    wait_until(lambda: tab.browser.title.startswith(MARKUP))


def test_a_picture_that_is_markup_is_never_served(hub):
    svg = "PHN2ZyBvbmxvYWQ9YWxlcnQoMSk+"
    trap = lived("a", [1])
    trap.catch(utc_now(), crop=svg)
    feed(hub.database, *trap.events, delivery_of(snapshot_of("a", "x"), image=svg))
    assert [hub.ask(f"/api/{one}.jpg").status for one in ("catches/2/crop", "traps/a/snapshot")] == [404] * 2
    headers = hub.get("/api/catches/1/crop.jpg").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("image/jpeg", "nosniff")


def test_the_api_page_works_with_no_internet(tab):
    tab.open("/docs")
    wait_until(lambda: "/api/traps" in [one.get_attribute("data-path") for one in tab.all("[data-path]")])
    tab.assert_sound(DESKTOP[0])


def test_the_chart_leaves_a_gap_where_nothing_was_observed(tab, hub):
    hub.hear(lived("a", [9, 1, 1, 1, 4, None, None, 0, 3], threshold=12))
    feed(hub.database, snapshot_of("a", "whitefly"))
    tab.open("/traps/a")
    chart = tab.chart()
    assert chart["Caught"][-10:] == [None, 9, 1, 1, 1, 4, None, None, 0, 3]
    assert chart["Sum over 7d"][-5:] == [
        16,
        None,
        None,
        7,
        hub.get("/api/traps/a")["last_7_days"]["whitefly"],
    ]
    assert set(chart["Threshold"]) == {12} and chart["Hours observed"][-5:-1] == [24, 0, 0, 24]
    assert tab.run(f"return {CHART}.scales.y.max") >= 16
    assert [one.text for one in tab.all("#alerts .badge")] == ["Cleared", "Raised"]
    picture, box = (tab.all(f".snapshot {part}")[0].rect for part in ("image", "rect"))
    assert (box["x"] - picture["x"]) / picture["width"] == pytest.approx(0.1, abs=0.01)
    tab.open("/traps/a?by=week")
    assert sum(filter(None, tab.chart()["Caught"])) == 19 and set(tab.chart()["Threshold"]) == {12}


def test_the_buttons_reach_the_trap(tab, hub, mosquitto):
    hub.hear(trap := lived("a", [1]))
    with answering(mosquitto.url, trap) as heard:
        for answer in ("dismiss", "accept"):
            tab.open("/traps/a", PHONE)
            tab.button("Liner changed").click()
            getattr(tab.browser.switch_to.alert, answer)()
        wait_until(lambda: heard)
        tab.open("/traps/a", PHONE)
        tab.button("Take a snapshot").click()
        wait_until(lambda: heard[-1].action == "snapshot")
    assert list({command.id: command.action for command in heard}.values()) == ["liner-changed", "snapshot"]


def test_review_by_keyboard(tab, hub):
    def expect(**totals):
        wait_until(lambda: hub.totals()["a"] == totals)

    hub.hear(lived("a", [64]))
    tab.open("/review")
    tab.press(Keys.ENTER, "d")
    expect(whitefly=63)
    ActionChains(tab.browser).key_down(Keys.SHIFT).send_keys(Keys.RIGHT * 2).key_up(Keys.SHIFT).perform()
    tab.press("2")
    expect(whitefly=60, Macrolophus=3)
    tab.press(Keys.DOWN, " ", Keys.RIGHT, Keys.RIGHT, " ", "l")
    tab.press("thrips and aphids", Keys.ENTER)
    expect(whitefly=58, Macrolophus=3, **{"thrips and aphids": 2})
    tab.press("uu")
    expect(whitefly=63)
    wait_until(lambda: tab.text(".done b") == "whitefly|debris")

    tab.press("a", Keys.ENTER, "n")
    wait_until(lambda: len(tab.all(".crop")) == 4)
    assert sum(bool(catch["review"]) for catch in hub.get("/api/traps/a/catches")) == 60
    expect(whitefly=63)
    tab.assert_sound(DESKTOP[0])


def test_review_by_touch_and_a_failure_is_said(tab, hub):
    hub.hear(lived("a", [3]))
    tab.open("/review", PHONE)
    for number, crop in enumerate(tab.all(".crop")[:2], start=1):
        tab.tap(crop)
        wait_until(lambda number=number: len(tab.all("[aria-pressed=true]")) == number)
    tab.tap(tab.button("Debris"))
    wait_until(lambda: len(tab.all(".done")) == 2)
    assert hub.totals()["a"] == {"whitefly": 1}
    hub.close()
    tab.tap(tab.button("Undo"))
    tab.shows("may not be saved", "#toast")
    assert len(tab.all(".done")) == 2
