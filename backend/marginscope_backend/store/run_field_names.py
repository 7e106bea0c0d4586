"""Which fields the stored runs have, found without reading every run."""

import difflib
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from marginscope import specs
from marginscope.catalog import MEASURES
from marginscope.errors import InputError
from marginscope_backend.store.fields import MEASURE_PREFIX, RUN_FIELDS
from marginscope_backend.store.tables.runs import run_fields, run_tags

_SECTIONS: dict[str, tuple[Any, ...]] = {
    "data": (specs.DataSpec,),
    "model": (specs.MlpSpec, specs.AlexNetSpec, specs.ResNetSpec, specs.DeepLinearSpec, specs.LayerListSpec),
    "training": (specs.SgdSpec, specs.AdamSpec, specs.KfacSpec),
    "measuring": (specs.MeasuringSpec,),
    "certificate": (specs.CertificateSpec,),
}
_BUILT_IN = {
    *RUN_FIELDS,
    *(name for name in specs.RunSpec.model_fields if name not in _SECTIONS),
    *(f"{part}.{name}" for part, kinds in _SECTIONS.items() for kind in kinds for name in kind.model_fields),
    *(MEASURE_PREFIX + name for name in MEASURES),
}


def check_known(connection: Connection, name: str, place: tuple[str, ...]) -> None:
    """A misspelt field would otherwise match nothing, in silence."""
    in_use = select(run_fields.c.name).filter_by(name=name).order_by(run_fields.c.name).limit(1)
    if name in _BUILT_IN or connection.execute(in_use).first():
        return
    known = sorted(_BUILT_IN | types_in_use(connection).keys())
    close = [full for full in known if full.endswith(f".{name}")] or difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {close[0]!r}?" if close else "GET /api/v1/runs/fields lists the fields."
    raise InputError(f"No run has the field {name[:100]!r}. {hint}", place)


def types_in_use(connection: Connection) -> dict[str, str]:
    """The type of each indexed field, in order of name. One that holds any number counts as a number."""
    # Neither database skips through an index for DISTINCT, so each step seeks the next name.
    names = select(func.min(run_fields.c.name).label("name")).cte("names", recursive=True)
    following = select(func.min(run_fields.c.name)).where(run_fields.c.name > names.c.name)
    names = names.union_all(select(following.scalar_subquery()).where(names.c.name.is_not(None)))

    def first(*conditions: ColumnElement[bool]) -> ColumnElement[Any]:
        found = select(run_fields.c.run_number).where(run_fields.c.name == names.c.name, *conditions)
        return found.order_by(run_fields.c.number, run_fields.c.text).limit(1).scalar_subquery()

    text, is_text = run_fields.c.text, run_fields.c.number.is_(None)
    besides_booleans = (text < "false", (text > "false") & (text < "true"), text > "true")
    query = select(
        names.c.name,
        first(run_fields.c.number.is_not(None)),
        func.coalesce(*(first(is_text, other) for other in besides_booleans)),
    )
    return {
        name: "number" if has_number else "text" if has_text else "boolean"
        for name, has_number, has_text in sorted(connection.execute(query.where(names.c.name.is_not(None))))
    }


def tags_in_use(connection: Connection) -> list[str]:
    return list(connection.scalars(select(run_tags.c.tag).distinct().order_by(run_tags.c.tag)))
