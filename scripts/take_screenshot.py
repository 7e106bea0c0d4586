"""Takes the README's screenshot from real runs.

    python scripts/take_screenshot.py             # trains the demo on a server of its own
    python scripts/take_screenshot.py --url URL   # shows the latest runs of a running server

It needs Playwright, and Chromium on PATH or in the variable CHROMIUM.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from playwright.sync_api import expect, sync_playwright

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "dashboard.png"
VIEW = "#/margins?normalizer=none,spectral_complexity"
WIDTH = 1440
PATIENCE_SECONDS = 1200


@contextmanager
def demo_server() -> Iterator[str]:
    """A server on a temporary home, whatever database or broker this shell is set up for."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MARGINSCOPE_")}
    with tempfile.TemporaryDirectory(prefix="marginscope-") as folder:
        log = Path(folder, "serve.log")
        options = ["--demo", "--home", str(Path(folder, "home")), "--port", "0", "--no-browser"]
        with log.open("w") as output:
            command = [sys.executable, "-m", "marginscope_cli", "serve", *options]
            server = subprocess.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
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


def photograph(url: str, chromium: str, image: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=2)
        page.goto(f"{url.rstrip('/')}/{VIEW}")
        expect(page.locator(".chart-plot .trace").first).to_be_attached(timeout=120_000)
        expect(page.get_by_role("slider", name="Epoch")).to_be_enabled(timeout=120_000)
        bottom = page.locator(".chart").last.evaluate("card => card.getBoundingClientRect().bottom")
        page.set_viewport_size({"width": WIDTH, "height": round(bottom) + 26})
        image.parent.mkdir(parents=True, exist_ok=True)
        page.screenshot(path=image, animations="disabled")
        browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", help="a running server, in place of one with the demo")
    parser.add_argument("--output", type=Path, default=IMAGE, help="by default docs/images/dashboard.png")
    arguments = parser.parse_args()
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if chromium is None:
        sys.exit("Chromium is not on PATH. Install it, or set CHROMIUM to the program.")
    if arguments.url:
        photograph(arguments.url, chromium, arguments.output)
    else:
        with demo_server() as url:
            print("Training the demo runs, which takes a few minutes.", flush=True)
            wait_for_demo(url)
            photograph(url, chromium, arguments.output)
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
