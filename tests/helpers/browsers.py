"""One interface to headless Chromium, through Playwright, and to Firefox, through its Marionette protocol."""

import html
import json
import socket
import subprocess
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

STARTUP_TIMEOUT = 120  # in seconds
FIREFOX_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}  # port 0 selects a free one
WEBDRIVER_KEYS = {
    "ArrowLeft": "\ue012",
    "ArrowRight": "\ue014",
    "Home": "\ue011",
    "End": "\ue010",
    "PageDown": "\ue00f",
}


class Chromium:
    def __init__(self, browser):
        self.page, self.errors = browser.new_page(offline=True, has_touch=True), []
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.page.on("pageerror", self.errors.append)
        self.page.on("request", lambda x: x.url.startswith(("file:", "data:")) or self.errors.append(x.url))

    def open_file(self, path, width, height):
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.goto(path.as_uri())

    def evaluate(self, expression):
        return self.page.evaluate(f"() => ({expression})")

    def click(self, selector):
        self.page.click(selector)

    def press_key(self, key):
        self.page.keyboard.press(key)

    def move_fingers(self, start_points, end_points):
        session = self.page.context.new_cdp_session(self.page)
        for event_type, points in ("touchStart", start_points), ("touchMove", end_points), ("touchEnd", []):
            touch_points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
        session.detach()


class Firefox:
    """Each Marionette message is JSON, preceded by its length and a colon."""

    def __init__(self, stream):
        self.stream, self.errors = stream, []
        self._read_message()  # the greeting
        self._send_command("WebDriver:NewSession")
        self._send_command("WebDriver:SetWindowRect", width=1400, height=1000)

    def _read_message(self):
        length = int(b"".join(iter(lambda: self.stream.read(1) or b":", b":")))
        return json.loads(self.stream.read(length))

    def _send_command(self, name, **parameters):
        message = json.dumps([0, 1, name, parameters]).encode()
        self.stream.write(b"%d:%b" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, error
        return result.get("value")

    def open_file(self, path, width, height):
        # A window cannot be as narrow as a phone, so the page gets a frame of the given size.
        frame = f'<iframe src="{html.escape(path.name)}" width={width} height={height} style="border: 0"></iframe>'
        path.with_stem("frame").write_text(f"<!DOCTYPE html>{frame}")
        self._send_command("WebDriver:Navigate", url=path.with_stem("frame").as_uri())
        self._send_command("WebDriver:SwitchToFrame", id=0)
        self.click("h1")  # gives the frame the keyboard focus

    def evaluate(self, expression):
        return self._send_command("WebDriver:ExecuteScript", script=f"return ({expression})", args=[])

    def click(self, selector):
        (element_id,) = self._send_command("WebDriver:FindElement", using="css selector", value=selector).values()
        self._send_command("WebDriver:ElementClick", id=element_id)

    def press_key(self, key):
        actions = [{"type": action, "value": WEBDRIVER_KEYS[key]} for action in ("keyDown", "keyUp")]
        self._send_command("WebDriver:PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def move_fingers(self, start_points, end_points):
        fingers = []
        for index, points in enumerate(zip(start_points, end_points)):
            start, end = ({"type": "pointerMove", "x": x, "y": y} for x, y in points)
            actions = [start, {"type": "pointerDown", "button": 0}, end, {"type": "pointerUp", "button": 0}]
            parameters = {"pointerType": "touch"}
            fingers.append({"type": "pointer", "id": f"finger{index}", "parameters": parameters, "actions": actions})
        self._send_command("WebDriver:PerformActions", actions=fingers)


@contextmanager
def launch_chromium(executable):
    with sync_playwright() as playwright:
        yield Chromium(playwright.chromium.launch(executable_path=executable))


@contextmanager
def launch_firefox(executable, profile_directory):
    preferences = (f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in FIREFOX_PREFERENCES.items())
    (profile_directory / "user.js").write_text("\n".join(preferences))
    command = [executable, "--headless", "--marionette", "--no-remote", "--profile", profile_directory, "about:blank"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file, deadline = profile_directory / "MarionetteActivePort", time.monotonic() + STARTUP_TIMEOUT
            while not (port_file.exists() and port_file.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start Marionette"
                time.sleep(0.1)
            address = "127.0.0.1", int(port_file.read_text())
            with socket.create_connection(address, STARTUP_TIMEOUT) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
