"""Headless Chromium, driven through its DevTools pipe, so that it listens on no port."""

import base64
import json
import os
import shutil
import subprocess

import pytest

PROGRAM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not PROGRAM, reason="needs chromium")
_KEYS = {"Tab": (9, ""), "Enter": (13, "\r")}


class Browser:
    def __init__(self, home):
        argv = [PROGRAM, "--headless", "--disable-gpu", "--remote-debugging-pipe"]
        argv += ["--no-first-run", "--disable-background-networking", "--disable-component-update"]
        argv += ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        argv += [f"--user-data-dir={home}/chromium", "--disable-dev-shm-usage"]
        argv += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium refuses to sandbox root.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"HOME": str(home), "PATH": os.environ["PATH"]},
        )
        self._count, self._unread, self._session = 0, b"", {}
        self.events = []
        target = self.ask("Target.createTarget", url="about:blank")
        self._session = self.ask("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.ask(f"{domain}.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.stdin.close()  # Chromium ends with its pipe.
        try:
            self._process.wait(20)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def ask(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._next()).get("id") != self._count:
            continue
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, file):
        self.events.clear()
        self.ask("Page.navigate", url=file.as_uri())
        while not self.heard("Page.loadEventFired"):
            self._next()

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        reply = self.ask("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def press(self, *keys):
        for key in keys:
            code, text = _KEYS.get(key, (0, key))
            event = {"key": key, "windowsVirtualKeyCode": code}
            self.ask("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.ask("Input.dispatchKeyEvent", type="keyUp", **event)

    def show_as(self, scheme, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.ask("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.ask("Emulation.setEmulatedMedia", features=[feature])

    def screenshot(self):
        return base64.b64decode(self.ask("Page.captureScreenshot")["data"])

    def _next(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1()
            assert more, "Chromium has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]
