"""The snippets of the library's page run, in order."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "library.md"


def test_the_snippets_run():
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(snippet, names)
    assert names["report"].train_error < 0.05
    assert names["chosen"]["stable_rank"].value >= 1
    assert names["group"].value >= names["report"]["fisher_rao_per_layer"].value
