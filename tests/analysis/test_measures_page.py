from marginscope.catalog import BOUNDS, MEASURES
from scripts.write_measures_page import PAGE, with_tables


def test_the_reference_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_tables(page), "Run: python scripts/write_measures_page.py"
    assert all(f"| `{name}` |" in page for name in [*MEASURES, *BOUNDS])
