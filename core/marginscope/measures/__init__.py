"""One function for each measure. Each takes a `Context` and gives a number."""

# Importing a family registers its measures.
from marginscope.measures import comparison, fisher_rao, noise_probe, path_norms, sizes, spectral  # noqa: F401
from marginscope.measures.context import Context
from marginscope.measures.registry import register_measure

__all__ = ["Context", "register_measure"]
