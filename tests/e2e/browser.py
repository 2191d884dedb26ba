"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import unittest

from harness import PATIENCE

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--hide-scrollbars",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"]


class Browser:
    """One tab. `requests` and `complaints` are those since the last open()."""

    def __init__(self):
        program = os.environ.get("WHYLATE_CHROMIUM") or shutil.which("chromium")
        if not program:
            raise unittest.SkipTest("chromium is not installed")
        self._profile = tempfile.mkdtemp(prefix="whylate-chromium-")
        flags = [*FLAGS, f"--user-data-dir={self._profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads descriptor 3 and writes 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", program, *flags],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0,
            start_new_session=True)
        self._unread, self._calls, self._session, self._events = b"", 0, {}, []
        try:
            target = self.call("Target.createTarget", url="about:blank")
            self._session = self.call("Target.attachToTarget", flatten=True, **target)
            for domain in "Page", "Runtime", "Log", "Network":
                self.call(f"{domain}.enable")
        except BaseException:
            self.close()
            raise

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        shutil.rmtree(self._profile, ignore_errors=True)

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], PATIENCE)[0]
            chunk = self._process.stdout.read(1 << 20) if ready else b""
            if not chunk:
                raise AssertionError("Chromium ended or hung")
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            pass
        if "error" in reply:
            raise AssertionError(f"{method}: {reply['error']}")
        return reply["result"]

    def _heard(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def open(self, url, theme="light", width=1280, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": theme}])
        self._events.clear()
        self.call("Page.navigate", url=url)
        while not self._heard("Page.loadEventFired"):
            self._receive()

    @property
    def requests(self):
        urls = [event["request"]["url"] for event in self._heard("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    @property
    def complaints(self):
        return self._heard("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                           awaitPromise=True)
        if "exceptionDetails" in result:
            raise AssertionError(f"{expression[:200]}: {result['exceptionDetails']}")
        return result["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})]"
                          ".map(found => found.textContent)")

    def drag(self, start, end):
        """Between two places in the window; a click if they are the same."""
        steps = [("mouseMoved", start), ("mousePressed", start), ("mouseMoved", end),
                 ("mouseReleased", end)]
        for kind, (x, y) in steps:
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.value("new Promise(done => setTimeout(done))")

    def press(self, selector, *keys):
        self.value(f"document.querySelector({json.dumps(selector)}).focus()")
        for key in keys:
            text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def screenshot(self):
        """The window, as a PNG."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
