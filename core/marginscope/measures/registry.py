"""Which function computes which measure."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, TypeVar, overload

from marginscope.catalog import BOUNDS, MEASURES, SERIES, CatalogEntry
from marginscope.errors import InputError
from marginscope.report import Basis

if TYPE_CHECKING:
    from marginscope.measures.context import Context

MeasureFunction = Callable[["Context"], Any]
_Function = TypeVar("_Function", bound=MeasureFunction)

BUILT_IN: dict[str, MeasureFunction] = {}
CUSTOM: dict[str, tuple[CatalogEntry, MeasureFunction]] = {}

# In a list of measures, this stands for all that are computed by default.
DEFAULT = "default"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def built_in(function: _Function) -> _Function:
    """Make the function compute the catalogue's measure of the same name."""
    BUILT_IN[MEASURES[function.__name__].name] = function
    return function


@overload
def register_measure(name: _Function) -> _Function: ...
@overload
def register_measure(
    name: str | None = None,
    *,
    label: str | None = None,
    formula: str = "",
    source: str = "",
    basis: Basis = "exact",
    default: bool = True,
    reads_test_labels: bool = False,
) -> Callable[[_Function], _Function]: ...
def register_measure(name: Any = None, **entry: Any) -> Any:
    """Add a measure of your own: a function from a `Context` to a number.

    It is named after the function unless `name` is given, and described by its docstring. With
    `default=False` it is computed only when `measures=` names it. Registering a name again replaces the
    function, so that a notebook cell can run twice.
    """
    if callable(name):
        return register_measure(**entry)(name)

    def register(function: _Function) -> _Function:
        own_name = getattr(function, "__name__", "") if name is None else name
        if not isinstance(own_name, str) or not _NAME.fullmatch(own_name):
            raise InputError(
                f"{own_name!r} cannot name a measure. "
                "Use a letter, then up to 63 letters, digits or underscores."
            )
        if own_name in {*MEASURES, *BOUNDS, *SERIES, "none", DEFAULT}:
            raise InputError(f"The name {own_name!r} is built in. Give your measure another.")
        if entry.get("basis", "exact") not in ("exact", "theorem", "heuristic"):
            raise InputError(f"The basis must be 'exact', 'theorem' or 'heuristic', not {entry['basis']!r}.")
        described = {"description": " ".join((function.__doc__ or "").split()), **entry}
        described["label"] = entry.get("label") or own_name
        CUSTOM[own_name] = (CatalogEntry(own_name, **described), function)
        return function

    return register


def choose(measures: str | Iterable[str] | None) -> list[str]:
    """The names to compute, in the catalogue's order. Normalizers and bounds always need `data_norm`."""
    entries = {**MEASURES, **{name: entry for name, (entry, _) in CUSTOM.items()}}
    wanted = [DEFAULT] if measures is None else [measures] if isinstance(measures, str) else list(measures)
    for name in wanted:
        if name != DEFAULT and name not in entries:
            close = get_close_matches(str(name), entries, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"No measure is named {name!r}.{hint} Known: {', '.join(entries)}.", ("measures",)
            )
    defaults = [name for name, entry in entries.items() if entry.default] if DEFAULT in wanted else []
    return [name for name in entries if name in {*wanted, *defaults, "data_norm"}]
