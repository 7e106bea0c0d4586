"""What the catalogue says of one number."""

from dataclasses import dataclass

from marginscope.results import Basis

BARTLETT = "Bartlett et al. 2017"
LIANG = "Liang et al. 2019"


@dataclass(frozen=True)
class CatalogEntry:
    """A built-in `formula` is TeX. That of a user's own measure is plain text, and is never parsed."""

    name: str
    label: str
    formula: str = ""
    source: str = ""
    # The best basis that the number can have. Each result carries its own.
    basis: Basis = "exact"
    # Whether it is computed when no list of measures is given.
    default: bool = True
    reads_test_labels: bool = False
    description: str = ""
    family: str = "Custom"


def by_name(*entries: CatalogEntry) -> dict[str, CatalogEntry]:
    return {entry.name: entry for entry in entries}
