"""`marginscope export`: tidy CSV, weights, or an archive of whole runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marginscope.errors import InputError, NotFoundError
from marginscope_cli.connection import TokenOption, UrlOption, connect

if TYPE_CHECKING:
    from marginscope.client import Connection

_BINARY_FILES = {"weights": "weights.safetensors", "archive": "marginscope-runs.zip"}


def register(app: typer.Typer) -> None:
    app.command()(export)


def _narrowing(help_text: str, *names: str) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Which runs")


def _of_margins(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel="Margins")


def export(
    what: Annotated[
        str, typer.Argument(help="runs, snapshots or margins (CSV), weights, or archive.")
    ] = "runs",
    runs: Annotated[
        list[str] | None, typer.Argument(help="Ids, their first 8 characters, or numbers. By default, all.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The file to write. By default, CSV is printed.")
    ] = None,
    search: Annotated[str | None, _narrowing("Words in the name, tags, notes or sweep.")] = None,
    filters: Annotated[
        list[str] | None, _narrowing("Such as data.label_noise:gt:0. Repeatable.", "--filter")
    ] = None,
    status: Annotated[list[str] | None, _narrowing("Any of these. Repeatable.")] = None,
    tag: Annotated[list[str] | None, _narrowing("All of these. Repeatable.")] = None,
    sweep: Annotated[str | None, _narrowing("A sweep's id.")] = None,
    split: Annotated[str | None, _of_margins("train or test. By default, both.")] = None,
    epoch: Annotated[str | None, _of_margins("last (the default), all, or a number.")] = None,
    normalizer: Annotated[str | None, _of_margins("Adds the margins over this measure.")] = None,
    data: Annotated[
        bool | None, typer.Option(help="Whether an archive holds the runs' data sets, as by default.")
    ] = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Export runs as tidy CSV, a run's final weights, or an archive for another server."""
    from marginscope.client import transfer

    query = {"search": search, "filter": filters, "status": status, "tag": tag, "sweep": sweep}
    options = query | {"split": split, "epoch": epoch, "normalizer": normalizer, "data": data}
    if output is None and what in _BINARY_FILES:
        output = Path(_BINARY_FILES[what])
        if output.exists():
            raise InputError(f"{output} exists. Name a file with --output, which replaces it.")
    with connect(url, token) as connection:
        ids = [_id_of(connection, run) for run in runs or ()]
        if output is None or str(output) == "-":
            for chunk in transfer.export_chunks(connection, what, ids, options):
                sys.stdout.buffer.write(chunk)
        else:
            written = transfer.export(connection, what, output, ids, options)
            typer.echo(f"Wrote {written} ({written.stat().st_size:,} bytes).", err=True)


def _id_of(connection: "Connection", run: str) -> str:
    """Takes a run as `marginscope runs` shows it."""
    if run.isdecimal() and len(run) < 8:
        found = connection.get("/runs", filter=f"number:eq:{run}")["items"]
    else:
        found = [
            one for one in connection.get("/runs", search=run)["items"] if one["id"].startswith(run.lower())
        ]
    if len(found) != 1:
        raise NotFoundError(f"No single run has the id or number {run!r}. `marginscope runs` lists them.")
    return found[0]["id"]
