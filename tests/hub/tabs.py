"""A hub's pages in headless Chromium."""

from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from daemon.brokers import wait_until

PHONE, DESKTOP = (360, 740), (1280, 860)
CHART = "Chart.getChart(document.querySelector('canvas'))"
MARKUP = "\"'><img src=x onerror=alert(1) id=injected>{{7*7}}"


class Tab:
    def __init__(self, browser, hub):
        self.browser, self.hub = browser, hub
        self.run = browser.execute_script
        browser.get("about:blank")
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})
        browser.get_log("browser")

    def open(self, path, size=DESKTOP):
        phone = size == PHONE
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": phone}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": phone})
        self.browser.get(self.hub.url + path)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def button(self, text):
        shown = "[...document.querySelectorAll('button:not(.crop)')].filter(x => x.checkVisibility())"
        (found,) = self.run(f"return {shown}.filter(x => x.innerText.startsWith(arguments[0]))", text)
        return found

    def text(self, selector="body"):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(x => x.innerText).join('|')", selector
        )

    def shows(self, words, selector="body", seconds=20):
        wait_until(lambda: words in self.text(selector), seconds)

    def click(self, element, confirm=False):
        """For a button that makes a change, and then loads the page again."""
        self.run("window.stale = true; arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        if confirm:
            self.browser.switch_to.alert.accept()
        wait_until(lambda: self.run("return !window.stale && document.readyState == 'complete'"))

    def fill(self, form, **values):
        for name, value in values.items():
            (field,) = self.all(f"{form} [name='{name}']")
            if field.tag_name == "select":
                Select(field).select_by_visible_text(value)
            else:
                field.clear()
                field.send_keys(value)

    def crops(self, which=""):
        return self.run(f"return [...document.querySelectorAll('.crop{which}')].map(x => +x.dataset.catch)")

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tap(self, element, across=0.5, down=0.5):
        box = self.run("return arguments[0].getBoundingClientRect().toJSON()", element)
        point = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
        for kind, points in (("touchStart", [point]), ("touchEnd", [])):
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def chart(self):
        return dict(self.run(f"return {CHART}.data.datasets.map(set => [set.label, set.data])"))

    def assert_sound(self, width):
        assert self.run("return document.documentElement.scrollWidth") <= width, self.browser.current_url
        loaded = self.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert loaded and all(url.startswith(self.hub.url) for url in loaded)
        assert self.browser.get_log("browser") == []  # an error, or a load that the policy blocked
