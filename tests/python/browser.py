"""Opens pages in Chromium, and uses them by mouse, keyboard and touch."""

import json
import os
import shutil
import time

import pytest

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --disable-smooth-scrolling"""


class Browser:
    def __init__(self, profile):
        webdriver = pytest.importorskip("selenium.webdriver")
        if not (shutil.which("chromium") and shutil.which("chromedriver")):
            pytest.skip("needs chromium and chromedriver")
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in (*FLAGS.split(), f"--user-data-dir={profile}"):
            options.add_argument(flag)
        if os.geteuid() == 0:
            options.add_argument("--no-sandbox")
        service = webdriver.ChromeService(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(options, service)

    def send(self, command, **arguments):
        return self.driver.execute_cdp_cmd(command, arguments)

    def open(self, page, width=1280, theme="light"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.send("Emulation.setTouchEmulationEnabled", enabled=width < 500)
        scheme = {"name": "prefers-color-scheme", "value": theme}
        self.send("Emulation.setEmulatedMedia", features=[scheme])
        self.driver.get("about:blank")
        self.driver.get(page.as_uri())
        errors = [line for line in self.driver.get_log("browser") if line["level"] == "SEVERE"]
        assert errors == []

    def value(self, expression):
        """Once what was sent has been drawn."""
        script = "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]({})))"
        return self.driver.execute_async_script(script.format(expression))

    def comes_true(self, expression):
        """Scrolling reaches the page some time after the input was taken."""
        deadline = time.monotonic() + 30
        while not (is_true := self.value(expression)) and time.monotonic() < deadline:
            pass
        return is_true

    def text(self, selector="main"):
        return self.value(f"document.querySelector('{selector}').innerText")

    def view(self, name="view"):
        return json.loads(self.value(f"document.querySelector('canvas').dataset.{name}"))

    def box(self, selector, scroll=None):
        node = f"document.querySelector('{selector}')"
        if scroll:
            self.value(f"{node}.scrollIntoView({{block: '{scroll}'}})")
        return self.value(f"{node}.getBoundingClientRect().toJSON()")

    def click(self, label):
        self.driver.find_element("xpath", f"//*[text()='{label}']").click()

    def press(self, keys):
        self.driver.find_element("tag name", "canvas").send_keys(keys)

    def mouse(self, kind, x, y, **more):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **more)

    def touch(self, *steps):
        """Each step is the points of all fingers."""
        for index, points in enumerate((*steps, ())):
            kind = "touchEnd" if not points else "touchMove" if index else "touchStart"
            fingers = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
            self.send("Input.dispatchTouchEvent", type=kind, touchPoints=fingers)
