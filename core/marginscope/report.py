"""What measuring a model gives back."""

from dataclasses import dataclass, field

from marginscope.catalog import CatalogEntry
from marginscope.results import Basis, Bound, Examples, Facts, Layer, Measure, Split

__all__ = ["Basis", "Bound", "Examples", "Facts", "Layer", "Measure", "Report", "Split"]


@dataclass(frozen=True)
class Report:
    """The measures, layers and margins of one model on its data."""

    measures: dict[str, Measure]
    layers: tuple[Layer, ...]
    facts: Facts
    examples: dict[Split, Examples]
    notes: tuple[str, ...] = ()
    margin_reason: str | None = None
    custom: dict[str, CatalogEntry] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Measure:
        return self.measures[name]

    @property
    def train_error(self) -> float | None:
        return self.examples["train"].error if "train" in self.examples else None

    @property
    def test_error(self) -> float | None:
        return self.examples["test"].error if "test" in self.examples else None
