"""Installs marginscope as a user would, outside the checkout, and opens the demo's pages in Chromium.

    python scripts/check_install.py wheel git --screenshots FOLDER

`wheel` builds the sdist, and from that the wheel. `git` installs the last commit through a git+file:// URL.
Each gets a clean environment, with all dependencies from pip's index, and takes a few minutes.
"""

import argparse
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from playwright.sync_api import Browser, expect

from browsing import demo_server, open_chromium, wait_for_demo

ROOT = Path(__file__).resolve().parents[1]
PATIENCE_MS = 120_000


def build_wheel(folder: Path, *options: str) -> Path:
    """`build` makes the wheel from the sdist, so a file that the sdist lacks is missing here too."""
    subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, *options, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(source: str, folder: Path) -> Path:
    """The `marginscope` command of a new environment."""
    requirement = build_wheel(folder / "dist") if source == "wheel" else f"git+{ROOT.as_uri()}"
    venv.create(folder / "venv", with_pip=True)
    pip = folder / "venv" / "bin" / "pip"
    constraints = ROOT / "constraints.txt"
    subprocess.run(
        [pip, "install", "--quiet", "--constraint", constraints, requirement], cwd=folder, check=True
    )
    subprocess.run([pip, "check"], cwd=folder, check=True)
    return pip.with_name("marginscope")


def visit_pages(browser: Browser, url: str, screenshots: Path | None = None) -> list[str]:
    """Follows each link of the navigation, and gives their names. Any error or missing file fails."""
    problems = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("console", lambda message: message.type == "error" and problems.append(message.text))
        context.on("weberror", lambda problem: problems.append(problem.error.message))
        page = context.new_page()
        page.goto(url)
        page.locator("main .scatterlayer .trace").first.wait_for(state="attached")
        links = page.locator('header nav a[href^="#"]')
        names = links.all_inner_texts()
        for name, link in zip(names, links.all(), strict=True):
            link.click()
            expect(link).to_have_attribute("aria-current", "page", timeout=PATIENCE_MS)
            page.locator("main :is(h1, h2):visible").first.wait_for()
            loading = page.locator('main :is(.loading, .chart-loading:visible, [aria-busy="true"])')
            expect(loading).to_have_count(0, timeout=PATIENCE_MS)
            if screenshots:
                page.screenshot(path=screenshots / f"{name.lower()}.png", animations="disabled")
    if problems:
        raise AssertionError(f"The pages reported errors: {problems}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", choices=("wheel", "git"))
    parser.add_argument("--screenshots", type=Path, help="a folder for a picture of each page")
    arguments = parser.parse_args()
    with open_chromium() as browser:
        for source in arguments.sources:
            with (
                tempfile.TemporaryDirectory(prefix="marginscope-") as folder,
                demo_server([str(install(source, Path(folder)))]) as url,
            ):
                wait_for_demo(url)
                pages = visit_pages(browser, url, arguments.screenshots and arguments.screenshots / source)
            print(f"{source}: the demo finished, and these pages open: {', '.join(pages)}.", flush=True)


if __name__ == "__main__":
    main()
