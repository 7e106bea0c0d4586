"""One function for each measure. Each takes a `Context` and gives a number."""

# Importing a family registers its measures.
from marginscope.measures import (  # noqa: F401
    comparison,
    fisher_rao,
    input_margins,
    noise_probe,
    path_norms,
    sharpness,
    sizes,
    spectral,
)
from marginscope.measures.context import Context
from marginscope.measures.registry import register_measure

__all__ = ["Context", "register_measure"]
