"""The README's examples work as written."""

import json
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_library_example_gives_a_margin_per_example():
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.S)[1], names)
    assert names["margins"].shape == (500,)
    assert names["report"].bound("bartlett").vacuous


def test_the_curl_example_queues_a_run(api):
    response = api.post("/runs", json=json.loads(re.search(r"-d '(.*)'", README)[1]))
    assert (response.status_code, response.json()["status"]) == (201, "queued")


def test_links_between_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([\w./-]+\.\w+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
