"""The custom measures and scalars that stored runs have."""

from sqlalchemy import Connection, Table, func, select

from marginscope.catalog import CatalogEntry
from marginscope_backend.store.tables.runs import runs
from marginscope_backend.store.tables.snapshots import custom_measures, scalars

# More would not fit a picker. The rest can still be asked for by name.
MOST_NAMES = 1000


def scalar_names(connection: Connection) -> list[str]:
    return _distinct_names(connection, scalars)


def custom_entries(connection: Connection) -> list[CatalogEntry]:
    """Each as the newest run that has it describes it."""
    newest = (
        select(custom_measures.c.entry)
        .join(runs, runs.c.id == custom_measures.c.run_id)
        .order_by(runs.c.number.desc())
        .limit(1)
    )
    return [
        CatalogEntry(**connection.execute(newest.where(custom_measures.c.name == name)).scalar_one())
        for name in _distinct_names(connection, custom_measures)
    ]


def _distinct_names(connection: Connection, table: Table) -> list[str]:
    """One index lookup for each name, where DISTINCT would read every row."""
    names: list[str] = []
    first = select(func.min(table.c.name))
    name = connection.scalar(first)
    while name is not None and len(names) < MOST_NAMES:
        names.append(name)
        name = connection.scalar(first.where(table.c.name > name))
    return sorted(names)
