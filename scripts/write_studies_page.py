"""Writes each study's figures and verdicts into docs/studies.md, from a server that has run them all.

    python scripts/write_studies_page.py [--url URL] [--scale quick|paper] [--figures STUDY ...]

The figures need Playwright, and Chromium on PATH or in the variable CHROMIUM.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from PIL import Image

from marginscope.client import Connection
from marginscope.errors import MarginscopeError

PAGE = Path(__file__).resolve().parent.parent / "docs" / "studies.md"
IMAGES = Path("images", "studies")
VERDICTS = {"holds": "holds", "does_not_hold": "does not hold", "inconclusive": "inconclusive"}
PATIENCE_MS = 180_000

Json = dict[str, Any]

_PART = re.compile(r"(<!-- studies: (?P<name>\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def load_studies(server: Connection, scale: str) -> list[Json]:
    """Each with `hardware`, as its runs recorded it."""
    names = [one["name"] for one in server.get("/studies", scale=scale)["items"]]
    studies = [server.get(f"/studies/{name}", scale=scale) for name in names]
    for study in studies:
        if None in study["verdicts"]:
            sys.exit(f"{study['name']} has not ended. Run: marginscope study {study['name']} --scale {scale}")
        used = [server.get(f"/runs/{run['id']}")["environment"] for run in study["runs"]]
        described = {
            f"{one['device_name']}, {one['threads']} thread(s), torch {one['torch']}" for one in used
        }
        study["hardware"] = "; ".join(sorted(described))
    return studies


def with_results(page: str, studies: list[Json]) -> str:
    """The page with each marked part written anew. Every study must have its mark."""
    parts = {"overview": _overview(studies)} | {study["name"]: _section(study) for study in studies}
    if odd := {match["name"] for match in _PART.finditer(page)} ^ set(parts):
        sys.exit(f"{PAGE.name} needs `<!-- studies: NAME -->` for each study. Check: {sorted(odd)}")
    return _PART.sub(lambda match: match[1] + parts[match["name"]] + match[3], page)


def _table(headings: list[str], rows: list[list[Any]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def _overview(studies: list[Json]) -> str:
    rows = [
        [
            f"[`{one['name']}`](#{one['name']})",
            one["source"],
            one["size"],
            *map(one["verdicts"].count, VERDICTS),
        ]
        for one in studies
    ]
    return _table(["Study", "Source", "Runs", "Claims that hold", "Do not hold", "Inconclusive"], rows)


def _image(study: Json, figure: Json) -> Path:
    return IMAGES / f"{study['name']}-{figure['name']}.png"


def _section(study: Json) -> str:
    data = ", ".join(
        one["name"] + f" (a sample of {one['n_train']:,} + {one['n_test']:,})" * one["sample"]
        for one in study["data"]
    )
    option = "" if study["scale"] == "quick" else f" --scale {study['scale']}"
    fitted = sum(bool(run["fitted"]) for run in study["runs"])
    facts = (
        f"- Source: {study['source']}\n"
        f"- Command: `marginscope study {study['name']}{option}`\n"
        f"- Set-up: {study['setup']}\n"
        f"- Drawn from: {data}\n"
        f"- Runs: {study['size']}, of which {fitted} fit their training set. Each on {study['hardware']}\n"
    )
    rows = [
        [claim["statement"], f"**{VERDICTS[claim['verdict']]}**", _reasoning(claim)]
        for claim in study["claims"]
    ]
    figures = "".join(
        f"\n{figure['title']}:\n\n![{figure['title']}]({_image(study, figure).as_posix()})\n"
        for figure in study["figures"]
    )
    tables = "".join(
        f"\n{one['title']}:\n\n{_table(one['columns'], one['rows'])}\n{' '.join(one['notes'])}\n"
        for one in study["tables"]
    )
    return f"{facts}\n{_table(['Claim', 'Verdict', 'Rule, and what was found'], rows)}{tables}{figures}"


def _reasoning(claim: Json) -> str:
    checks = claim["checks"]
    lines = [
        f"{check['rule']} *{check['finding']}*" + f" ({VERDICTS[check['verdict']]})" * (len(checks) > 1)
        for check in checks
    ]
    return "<br>".join(filter(None, [*lines, claim["reason"]]))


def save_figures(url: str, studies: list[Json], folder: Path) -> None:
    """Through each study's page and its export dialog, as a user would."""
    from playwright.sync_api import expect

    from browsing import open_chromium

    (folder / IMAGES).mkdir(parents=True, exist_ok=True)
    with open_chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        for study in studies:
            page.goto(f"{url}/#/study?name={study['name']}&scale={study['scale']}")
            expect(page.get_by_role("heading", level=1)).to_have_text(study["title"], timeout=PATIENCE_MS)
            for figure in study["figures"]:
                section = page.locator(f'[data-figure="{figure["name"]}"]')
                section.get_by_role("button", name="Export figure").click()
                dialog = page.get_by_role("dialog")
                dialog.get_by_label("PNG resolution").select_option("150")
                with page.expect_download() as saved:
                    dialog.get_by_role("button", name="PNG").click()
                # A palette makes the file a third of the size.
                image = Image.open(saved.value.path()).convert("RGB").quantize(256, dither=Image.Dither.NONE)
                image.save(folder / _image(study, figure), optimize=True)
                dialog.get_by_role("button", name="Close").click()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--url", help="by default MARGINSCOPE_URL, or the local server")
    parser.add_argument("--scale", choices=["quick", "paper"], default="quick")
    parser.add_argument("--figures", nargs="*", metavar="STUDY", help="draw only these studies' figures")
    arguments = parser.parse_args()
    try:
        with Connection(arguments.url) as server:
            studies = load_studies(server, arguments.scale)
    except MarginscopeError as error:
        sys.exit(str(error))
    text = with_results(PAGE.read_text(encoding="utf-8"), studies)
    if drawn := [one for one in studies if arguments.figures is None or one["name"] in arguments.figures]:
        save_figures(server.url, drawn, PAGE.parent)
    PAGE.write_text(text, encoding="utf-8")
    print(f"Wrote {PAGE}")


if __name__ == "__main__":
    main()
