"""Headless Chromium, driven through its DevTools pipe as Puppeteer and Playwright drive it."""

import json
import select
import subprocess
import time
from pathlib import Path
from typing import Any

from .box import Box, Env

OFFLINE = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"),
    *("--dns-prefetch-disable", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--no-first-run"),
    *("--disable-breakpad", "--disable-crash-reporter", "--disable-domain-reliability"),
    *("--safebrowsing-disable-auto-update", "--disable-client-side-phishing-detection"),
)
# The sockets of D-Bus and of the sound server are files, which a network namespace does not hide.
NO_DESKTOP = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
NO_DEVICES = "--disable-gpu", "--disable-audio-output"


class Crashed(Exception):
    """The page or the whole browser has died."""


class Browser:
    """One page of the browser that is unpacked in `root`. Its log is the file `log`."""

    def __init__(self, box: Box, root: Path, *flags: str, env: Env, user: int | None = None) -> None:
        libraries = root / "usr/lib/x86_64-linux-gnu"
        env = {**env, **NO_DESKTOP, "LD_LIBRARY_PATH": f"{libraries}:{libraries}/pulseaudio"}
        command = root / "usr/lib/chromium/chromium-headless-shell", *OFFLINE, *NO_DEVICES, "--remote-debugging-pipe"
        shell = "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"
        self.log, self._unread = box.tmp / "chromium.log", b""
        self._session: dict[str, str] = {}
        with open(self.log, "w") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = box.start(*shell, *command, *flags, env=env, user=user, bufsize=0, **pipes)
        page = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **page)
        self.call("Inspector.enable")
        self.call("Page.enable")

    def _send(self, method: str, params: dict[str, object]) -> None:
        assert self.process.stdin
        message = {"id": 1, "method": method, "params": params, **self._session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")

    def _receive(self) -> dict[str, Any]:
        assert self.process.stdout
        deadline = time.monotonic() + 120
        while b"\0" not in self._unread:
            is_ready = select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
            assert is_ready, f"the browser does not answer\n{self.log.read_text()[-4000:]}"
            if not (more := self.process.stdout.read(1 << 20)):
                raise Crashed(f"the browser ended with {self.process.wait()}")
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message: dict[str, Any] = json.loads(text)
        if message.get("method") == "Inspector.targetCrashed":
            raise Crashed("the page crashed")
        return message

    def call(self, method: str, **params: object) -> Any:
        self._send(method, params)
        while "id" not in (message := self._receive()):
            pass
        assert "result" in message, message
        return message["result"]

    def evaluate(self, code: str) -> Any:
        return self.call("Runtime.evaluate", expression=code, awaitPromise=True, returnByValue=True)["result"]

    def close(self) -> int:
        self._session = {}
        self._send("Browser.close", {})
        return self.process.wait(60)
