"""What the scripts that drive a browser share: Chromium, and a server with the demo."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import Browser, sync_playwright

NO_CHROMIUM = "Chromium is not on PATH. Install it, or set CHROMIUM to the program."
PATIENCE_SECONDS = 1200

# The headless shell is the same engine without the browser's own windows, which each page would pay for.
_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def find_chromium() -> str | None:
    names = [chosen] if (chosen := os.environ.get("CHROMIUM")) else _PROGRAMS
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def open_chromium() -> Iterator[Browser]:
    program = find_chromium() or sys.exit(NO_CHROMIUM)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@contextmanager
def demo_server(program: Sequence[str] = (sys.executable, "-m", "marginscope_cli")) -> Iterator[str]:
    """A server on a temporary home, whatever database or broker this shell is set up for."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MARGINSCOPE_")}
    with tempfile.TemporaryDirectory(prefix="marginscope-") as folder:
        log = Path(folder, "serve.log")
        options = ["--demo", "--home", str(Path(folder, "home")), "--port", "0", "--no-browser"]
        with log.open("w") as output:
            command = [*program, "serve", *options]
            server = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
            )
        try:
            while not (address := re.search(r"marginscope is at (http://[^/\s]+)", log.read_text())):
                if server.poll() is not None:
                    sys.exit(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield address[1]
        finally:
            server.terminate()
            server.wait()


def wait_for_demo(url: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    with httpx.Client(base_url=f"{url}/api/v1", timeout=60, trust_env=False) as http:
        while time.monotonic() < deadline:
            runs = http.get("/runs").raise_for_status().json()["items"]
            for run in runs:
                if run["status"] not in ("queued", "running", "finished"):
                    sys.exit(f"The demo run {run['name']!r} is {run['status']}: {run['reason']}")
            if runs and all(run["status"] == "finished" for run in runs):
                return
            time.sleep(2)
    sys.exit(f"The demo did not finish within {PATIENCE_SECONDS} s.")
