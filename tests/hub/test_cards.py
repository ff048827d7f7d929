"""Photos of liners, and the insects that a person adds to them, with the real daemon."""

import io
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains
from sqlalchemy import select

from daemon.brokers import wait_until
from daemon.stand_ins import Shot, counts, moved, scatter, small
from hub.feeding import DAY, JPEG, delivery_of, feed, live, lived
from hub.tabs import PHONE
from trapwatch_core.data.frames import read_frames
from trapwatch_core.protocol.messages import PIECE_BYTES
from trapwatch_hub import schema
from trapwatch_hub.database import utc_now
from trapwatch_hub.intake.storing import store
from trapwatch_hub.pruning import prune
from trapwatch_hub.review.cards import checked_counts

CARD = scatter(12, sizes=(30, 50))
FOUND, MISSED = CARD[:-1], CARD[-1:]


def photos(hub, count):
    wait_until(lambda: hub.totals() and len(hub.get("/api/traps/t1/photos")) >= count)
    return hub.get("/api/traps/t1/photos")


def settled(hub):
    wait_until(lambda: not hub.get("/api/traps/t1")["commands_waiting"])
    wait_until(lambda: (trap := hub.get("/api/traps/t1"))["totals"] == trap["state"]["totals"])
    return hub.totals()["t1"]


def add(hub, photo, box=MISSED[0], label="whitefly"):
    return hub.post(f"/api/photos/{photo['number']}/catches", {"box": box.round().tolist(), "label": label})


def test_a_crop_has_full_detail_and_a_margin_and_nothing_from_outside_the_region(hub, trap, mosquitto):
    boxes = np.array([[2000, 1000, 2040, 1030], [1002, 1000, 1042, 1030]])
    shot = Shot(boxes, size=(4000, 3000), missed=[[960, 1000, 998, 1030]])
    trap.run(shot, broker=mosquitto.url, mode="cards", region=[0.25, 0, 1, 1])
    inner, edge = sorted(trap.queued("catch"), key=lambda catch: -catch["box"][0])
    assert (inner["crop_box"], edge["crop_box"]) == ([20, 25, 60, 55], [2, 25, 42, 55])
    photo = Image.open(io.BytesIO(hub.get(f"/api/photos/{photos(hub, 1)[0]['number']}/photo.jpg").body))
    assert photo.size == (4000, 3000) and np.asarray(photo)[:, :980].max() < 10
    hub.review(hub.get("/api/traps/t1/catches"), "whitefly")
    archive = ZipFile(io.BytesIO(hub.get("/exports/reviewed-crops.zip").body))
    assert {Image.open(archive.open(x)).size for x in archive.namelist() if x.endswith(".jpg")} == {(40, 30)}


def test_a_photo_a_day_the_last_of_each_liner_and_one_on_request(either_hub, trap, mosquitto):
    hub = either_hub
    with live(trap, mosquitto.url) as show:
        show(*(small(8, day=day) for day in (0.1, 0.2, 0.3, 1.1, 1.2, 1.3)))
    with live(trap, mosquitto.url) as show:  # after a restart, which the last frame outlives
        show(*(small(8, first=20, day=day) for day in (1.4, 1.5, 1.6)))
        photos(hub, 4)
        hub.post("/api/traps/t1/commands/photo")
        sent = [(one["liner"], one["time"][8:13]) for one in photos(hub, 5)]
        wait_until(lambda: not list((trap.folder / "photos").glob("*-*.zip")))
    assert sent[:3] == [(1, "01T02"), (1, "02T02"), (1, "02T07")] and sent[4:] == [(2, "02T14")]


def test_a_metered_trap_sends_no_photo_unasked(hub, trap, mosquitto):
    listener = mosquitto.listen()
    trap.run(small(3), small(4), broker=mosquitto.url, mode="cards", photo_every="never")
    listener.so_far()
    assert listener.payloads("catch") and not listener.payloads("photo")


def test_alerts_go_before_photos_and_a_photo_that_no_hub_heard_is_sent_again(start_hub, trap, mosquitto):
    listener = mosquitto.listen()
    trap.run(Shot(scatter(900)), mode="cards")
    trap.run(broker=mosquitto.url)
    kinds = [message.topic.split("/")[-1] for message in listener.so_far()]
    assert kinds.count("photo") > 1 and kinds.index("photo") > kinds.index("alert")
    hub = start_hub()
    with live(trap, mosquitto.url):
        photos(hub, 1)


def test_a_photo_resumes_at_its_first_gap(database):
    trap = lived("a", [1])
    noise = np.random.default_rng(0).integers(0, 255, (400, 500, 3), np.uint8)
    Image.fromarray(noise).save(jpeg := io.BytesIO(), "JPEG")
    pieces = trap.photo(utc_now(), jpeg.getvalue(), 500, 400)
    state = delivery_of(trap.state(), photos_sent=[pieces[0].file])
    (answer,) = store(database, [*map(delivery_of, pieces[:2] + pieces[3:]), state])
    assert answer.resend_from == 2 * PIECE_BYTES
    assert [one.resend_from for one in store(database, [*map(delivery_of, pieces[2:]), state])] == [None]


def test_a_photo_that_is_no_jpeg_is_set_aside(hub):
    feed(hub.database, *lived("a", [1]).photo(utc_now(), b"<svg onload=alert(1)>", 24, 20))
    assert hub.get("/api/traps/a/photos") == [] and hub.get("/api/health")["set_aside"] == 1


@pytest.mark.parametrize("is_counted_first", [False, True])
def test_an_added_insect_counts_once_though_the_card_has_moved_and_the_finder_then_sees_it(
    hub, trap, mosquitto, is_counted_first
):
    rule = {"label": "whitefly", "count": 12, "window": "7d"}
    bumped = moved(CARD, 150 - 60j, degrees=8)
    with live(trap, mosquitto.url, rules=[rule]) as show:
        show(*[Shot(FOUND, missed=MISSED)] * 2)
        (photo,) = photos(hub, 1)
        show(*[Shot(bumped) if is_counted_first else Shot(bumped[:-1], missed=bumped[-1:])] * 3)
        assert trap.total == 11 + is_counted_first
        add(hub, photo)
        assert settled(hub) == {"whitefly": 12}
        show(*[Shot(bumped[:-1], missed=bumped[-1:])] * 8, *[Shot(bumped)] * 8)
        assert settled(hub) == counts(trap.folder) == {"whitefly": 12}
    assert (
        trap.alerts() == [("raised", 12)]
        and len(trap.liners()) == 1
        and not hub.get("/api/health")["set_aside"]
    )


def test_an_addition_that_is_undone_while_the_trap_is_away_counts_nowhere(either_hub, trap, mosquitto):
    hub = either_hub
    trap.run(Shot(FOUND), broker=mosquitto.url, mode="cards")
    (photo,) = photos(hub, 1)
    wait_until(lambda: hub.totals()["t1"] == {"whitefly": 11})
    review = add(hub, photo)["review"]
    again = {"box": MISSED[0].round().tolist(), "label": "whitefly"}
    assert (
        "has a box already"
        in hub.ask(f"/api/photos/{photo['number']}/catches", "POST", again, Origin=hub.url).text
    )
    hub.post(f"/api/reviews/{review}/undo")
    with live(trap, mosquitto.url, mode="cards"):
        assert settled(hub) == {"whitefly": 11}


def test_a_card_is_corrected_by_touch_checked_measured_and_exported(tab, hub, trap, mosquitto, tmp_path):
    def tap_on(box):
        middle = (box[:2] + box[2:]) / 2 / (2048, 1536)
        tab.tap(tab.all("#card image")[0], *middle)
        wait_until(lambda: tab.all("#label[open]"))

    rule = {"label": "whitefly", "count": 99, "window": "7d"}
    trap.run(*(Shot(FOUND, missed=MISSED, day=day) for day in (0, 1)), broker=mosquitto.url, rules=[rule])
    _, photo = photos(hub, 2)
    wait_until(lambda: hub.totals()["t1"] == {"whitefly": 11})
    tab.open(f"/photos/{photo['number']}", PHONE)
    for box, label, legend in (
        (FOUND[0], "debris", "1 debris"),
        (FOUND[1], "thrips", "1 thrips"),
        (MISSED[0], "whitefly", "10 whitefly"),
    ):
        tap_on(box)
        tab.button(label).click()
        tab.shows(legend, "#counts")
    tab.assert_sound(PHONE[0])

    tab.open(f"/catches/{hub.get('/api/traps/t1/catches')[3]['number']}/card")
    assert tab.all(".sought")[0].rect["width"] > 40
    for _ in range(3):
        tab.all("#out")[0].click()
    tab.button("Boxes").click()
    assert not tab.all(".sought")[0].is_displayed()
    tab.button("Drag to add").click()
    ActionChains(tab.browser).move_to_element(tab.all("#card")[0]).click_and_hold().move_by_offset(
        30, 20
    ).release().perform()
    tab.button("Macrolophus").click()
    tab.shows("1 Macrolophus", "#counts")
    tab.button("Undo").click()
    tab.shows("2 debris", "#counts")
    tab.click(tab.button("Mark as fully checked"), confirm=True)
    tab.click(tab.all(".range a")[0])
    assert "1 Jun 2024" in tab.text(".range")

    tab.open("/traps/t1")
    assert "Count error on 1 checked card: 1 of 10 (10%)" in tab.text("#rules")
    ZipFile(io.BytesIO(hub.get("/exports/checked-cards.zip").body)).extractall(tmp_path / "coco")
    (frame,) = read_frames(tmp_path / "coco")
    assert sorted(frame.labels) == ["thrips", *["whitefly"] * 10]
    assert np.abs(frame.boxes - FOUND[1]).max(axis=1).min() <= 1


def test_pruning_keeps_counts_reviewed_crops_checked_photos_and_the_newest(either_hub):
    hub, trap = either_hub, lived("a", [30])
    hub.hear(trap)
    feed(
        hub.database,
        *(piece for back in range(9, 1, -1) for piece in trap.photo(utc_now() - back * DAY, JPEG, 24, 20)),
    )
    hub.review([{"number": 2}], "whitefly")
    hub.post("/api/photos/1/checked", {"checked": True})
    prune(hub.database, 2 * 3.5 * len(JPEG))
    with hub.database.reading() as db:
        assert sorted(db.scalars(select(schema.crops.c.catch))) == [2, 28, 29, 30]
    assert [photo["number"] for photo in hub.get("/api/traps/a/photos")] == [1, 6, 7, 8]
    assert hub.totals() == {"a": {"whitefly": 30}}


def test_an_added_insect_shows_on_later_photos_and_a_rename_keeps_the_count_error(
    either_hub, trap, mosquitto
):
    hub, bumped = either_hub, moved(CARD, 90 - 40j, degrees=5)
    shots = [Shot(FOUND, day=day) for day in (0, 0.1)] + [Shot(bumped[:-1], day=day) for day in (1, 1.1)]
    trap.run(*shots, broker=mosquitto.url, rules=[{"label": "whitefly", "count": 99, "window": "7d"}])
    first, later = photos(hub, 2)
    wait_until(lambda: hub.totals()["t1"] == {"whitefly": 11})
    add(hub, first)
    boxes = np.array([one["box"] for one in hub.get(f"/api/photos/{later['number']}")["insects"]])
    assert len(boxes) == 12 and np.abs(boxes - bumped[-1]).max(axis=1).min() < 6
    hub.post(f"/api/photos/{later['number']}/checked", {"checked": True})
    with live(trap, mosquitto.url, rules=[{"label": "whitefly", "count": 99, "window": "7d"}]):
        assert settled(hub) == {"whitefly": 12}
        hub.post("/api/labels/edit", {"label": "whitefly", "name": "Bemisia"})
        assert settled(hub) == {"Bemisia": 12}
    with hub.database.reading() as db:
        assert checked_counts(db, "t1") == [({"Bemisia": 11}, {"Bemisia": 12})]
