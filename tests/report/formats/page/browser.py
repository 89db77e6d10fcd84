"""Drives headless Chromium over its DevTools pipe. It opens local files, and can resolve no name."""

import itertools
import json
import os
import select
import subprocess

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
_PATIENCE_SECONDS = 120


class Browser:
    def __init__(self, program, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        # Chromium reads from descriptor 3 and writes to 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._numbers, self._unread, self._events, self._session = itertools.count(1), b"", [], {}
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = {"sessionId": self.send("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]}
        for domain in ("Page", "Network", "Log"):
            self.send(f"{domain}.enable")

    def open(self, path, scheme="light", width=1280):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self._happened("Page.loadEventFired"):
            self._events.append(self._read())

    @property
    def requests(self):
        return [each["request"]["url"] for each in self._happened("Network.requestWillBeSent")]

    @property
    def complaints(self):
        """Among them, whatever the page's policy has blocked."""
        return [each["entry"]["text"] for each in self._happened("Log.entryAdded")]

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="it.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(it => {expression})")

    def visible(self, selector):
        return [
            text for text in self.each(selector, "it.checkVisibility() ? it.textContent : null") if text is not None
        ]

    def send(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._read()).get("id") != number:
            self._events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def close(self):
        """It quits when its pipe closes."""
        self._process.stdin.close()
        try:
            self._process.wait(_PATIENCE_SECONDS)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def _happened(self, method):
        return [each["params"] for each in self._events if each.get("method") == method]

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)[0], "Chromium does not answer"
            chunk = self._process.stdout.read(1 << 16)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
