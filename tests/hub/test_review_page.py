"""The Review, Labels and Exports pages, in headless Chromium."""

import unicodedata

from selenium.webdriver import ActionChains, Keys

from daemon.brokers import wait_until
from hub.feeding import CROP, answering, delivery_of, feed, lived
from hub.tabs import DESKTOP, PHONE
from trapwatch_hub.database import utc_now
from trapwatch_hub.intake.reading import Delivery


def labels_of(hub, trap="a"):
    return {one["number"]: one["label"] for one in hub.get(f"/api/traps/{trap}/catches")}


def give(tab, label, role):
    tab.press("l")
    wait_until(lambda: tab.all("#label[open]"))
    assert tab.all("#label [name=label]")[0].get_property("value") == ""
    tab.fill("#label", label=label, role=role)
    tab.button("Save").click()
    tab.shows(label, ".done b")


def test_a_confirm_does_not_erase_another_persons_corrections(tab, hub):
    hub.hear(lived("a", [5], threshold=4))
    tab.open("/review")
    theirs = [{"number": number} for number in tab.crops()]
    hub.review(theirs[:3], "debris")
    hub.review(theirs[3:4], "Macrolophus")
    tab.press("a", Keys.ENTER)
    tab.shows("Someone else has just reviewed 4", "#toast")
    assert (
        tab.text(".crop b") == "debris|debris|debris|Macrolophus|whitefly" and len(tab.crops(".theirs")) == 4
    )
    tab.press("u")
    tab.shows("1 put back, and 4 left", "#toast")
    assert hub.totals()["a"] == {"whitefly": 1, "Macrolophus": 1}


def test_an_undone_label_leaves_no_trace_and_keys_keep_their_meaning(tab, hub, mosquitto):
    hub.hear(trap := lived("a", [4]))
    tab.open("/review")
    keys = tab.text("#labels button")
    with answering(mosquitto.url, trap):
        give(tab, "aphdi", "pest")
        tab.shows("aphdi", "#labels")
        tab.press("u")
        wait_until(lambda: tab.text("#labels button") == keys)
        assert "aphdi" not in hub.get("/traps/a").text + hub.get("/exports/weekly.csv").text
        give(tab, "aphdi", "beneficial")
        give(tab, "aphid", "pest")
        wait_until(lambda: not hub.get("/api/traps/a")["commands_waiting"])
    assert hub.get("/api/traps/a")["roles"]["aphdi"] == "beneficial"
    tab.shows("aphid", "#labels")
    before = tab.text("#labels button")
    tab.open("/review")
    assert tab.text("#labels button") == before and before.startswith(keys)


def test_paging_shows_every_crop_once_whatever_is_reviewed_meanwhile(tab, hub):
    hub.hear(lived("a", [60, *[0] * 9, 70], threshold=60), lived("b", [20], threshold=99))
    tab.open("/review?limit=100")
    pages = [tab.crops()]
    hub.review([{"number": number} for number in pages[0][:30]], "debris")  # which ends the alert
    for place in ("61 to 120", "121 to 150 of 150"):
        tab.press("n")
        tab.shows(place, "#place")
        pages.append(tab.crops())
    assert sorted(number for page in pages for number in page) == list(range(1, 151))
    assert not tab.button("Next").is_enabled()
    tab.press("p")
    wait_until(lambda: tab.crops() == pages[1])


def test_yesterdays_mistake_can_be_seen_and_put_back(tab, hub):
    hub.hear(lived("a", [3]))
    tab.open("/review")
    tab.press("d")
    tab.shows("debris", ".done b")
    tab.open("/review")
    tab.press("u")  # after a reload
    wait_until(lambda: hub.totals()["a"] == {"whitefly": 3})
    hub.review(hub.get("/api/traps/a/catches"), "Macrolophus")
    tab.open("/review?reviewed=true")
    assert tab.text(".said").count("Was whitefly") == 3
    assert tab.all(".crop img")[0].value_of_css_property("opacity") == "1"
    tab.press("a")
    assert len(tab.crops("[aria-pressed=true]")) == 3
    tab.press(Keys.ESCAPE, "b")
    wait_until(lambda: hub.totals()["a"] == {"whitefly": 1, "Macrolophus": 2})


def test_only_the_crop_that_a_person_means_is_changed(tab, hub):
    def expect(changed):
        wait_until(lambda: {x: y for x, y in labels_of(hub).items() if y != "whitefly"} == changed)
        wait_until(lambda: not tab.crops(".saving"))

    hub.hear(lived("a", [60], threshold=99))
    tab.open("/review")
    crops = tab.crops()
    tab.press("d", "u", "2")
    expect(changed := {crops[0]: "Macrolophus"})
    tab.all(".crop")[3].click()
    ActionChains(tab.browser).double_click(tab.button("Debris")).perform()
    expect(changed := changed | {crops[3]: "debris"})
    tab.press(Keys.TAB, Keys.TAB, "d")
    expect(changed := changed | {crops[6]: "debris"})
    tab.run("scrollTo(0, 900)")
    tab.button("Debris").click()
    tab.press("d")
    (in_view,) = tab.crops(".cursor")
    azerty_two = {"type": "keyDown", "key": "é", "code": "Digit2"}
    tab.browser.execute_cdp_cmd("Input.dispatchKeyEvent", azerty_two)
    expect(changed | {in_view: "Macrolophus"})
    assert crops.index(in_view) > 16


def test_a_save_whose_answer_is_lost_stays_marked_and_can_be_sent_again(tab, hub):
    hub.hear(lived("a", [3]))
    tab.open("/review")
    first = tab.crops()[0]
    tab.run("const real = fetch; fetch = (...x) => (fetch = real, real(...x).then(() => Promise.reject()))")
    tab.press("d")
    tab.shows("may not be saved", "#toast")
    tab.press("d")
    wait_until(lambda: len(tab.crops(".done")) == 1)
    assert tab.crops(".failed") == [first]
    tab.button("Retry").click()
    wait_until(lambda: len(tab.crops(".done")) == 2)
    assert not tab.crops(".failed") and not tab.crops(".theirs") and hub.totals()["a"] == {"whitefly": 1}


def test_on_a_phone_every_button_and_label_is_in_view(tab, hub):
    trap, long = lived("a", [2]), "Trialeurodes vaporariorum adult"
    trap.catch(utc_now(), long, crop=CROP, crop_box=(6, 5, 18, 15))
    hub.hear(trap, lived("b", [1]))
    tab.open("/review", PHONE)
    other = tab.button("Other").rect
    assert other["x"] + other["width"] <= PHONE[0]
    assert tab.run(
        "return [...document.querySelectorAll('.crop b')].every(x => x.scrollWidth <= x.clientWidth)"
    )
    tab.tap(tab.all(f".crop[data-label='{long}']")[0])
    tab.shows("Deselect 1")
    tab.tap(tab.button("Zoom"))
    wait_until(lambda: tab.all("#zoom[open]"))
    assert tab.all("#zoom rect")[0].rect["width"] > 120
    tab.open(f"/review?trap=b&label={long}", PHONE)
    assert long in tab.text("[name=label] :checked") and "Show every label" in tab.text()


def test_one_species_typed_two_ways_on_two_traps_is_one_label(either_hub):
    hub = either_hub
    hub.hear(lived("a", [1]), lived("b", [1]))
    hub.review(hub.get("/api/traps/a/catches"), "Cécidomyie", "pest")
    hub.review(hub.get("/api/traps/b/catches"), unicodedata.normalize("NFD", "cécidomyie"), "other")
    assert hub.totals() == {"a": {"Cécidomyie": 1}, "b": {"Cécidomyie": 1}}
    assert hub.get("/api/labels")["Cécidomyie"] == "pest"


def test_the_labels_page_renames_for_the_whole_farm(tab, hub):
    hub.hear(lived("a", [1]), lived("b", [2]))
    tab.open("/labels", PHONE)
    tab.fill("form:has([value=whitefly])", name="Bemisia", role="other")
    tab.click(tab.all("form:has([value=whitefly]) button")[0], confirm=True)
    assert (
        hub.totals() == {"a": {"Bemisia": 1}, "b": {"Bemisia": 2}}
        and "whitefly counts as Bemisia" in tab.text()
    )
    assert hub.get("/api/labels")["Bemisia"] == "other"


def test_an_empty_message_can_be_seen_and_cleared(tab, hub):
    feed(hub.database, Delivery("trapwatch/a/catch", b""))
    tab.open("/set-aside")
    assert "(empty)" in tab.text()
    tab.click(tab.button("Delete all"), confirm=True)
    assert hub.get("/api/health")["set_aside"] == 0


def test_enter_downloads_the_export_that_it_is_typed_in_and_a_position_is_asked_for(tab, hub):
    trap = lived("a", [1])
    feed(hub.database, *trap.events, delivery_of(trap.state(), latitude=None, longitude=None))
    tab.open("/exports")
    tab.run("addEventListener('submit', e => (e.preventDefault(), window.asked = e.submitter.formAction))")
    tab.button("Download package").click()
    assert tab.run("return window.asked") is None and "a reported none" in tab.text()
    tab.fill("form", latitude="52", longitude="4")
    tab.press(Keys.ENTER)
    assert tab.run("return window.asked").endswith("camtrap-dp.zip")


def test_the_api_page_leads_back_and_its_curl_line_works(tab, hub):
    tab.open("/docs", DESKTOP)
    tab.shows("Back to the hub")
    (header,) = hub.get("/openapi.json")["paths"]["/api/set-aside/clear"]["post"]["parameters"]
    assert (
        hub.ask("/api/set-aside/clear", "POST", **{header["name"]: header["schema"]["default"]}).status == 204
    )
