"""`marginscope runs`: list a server's runs."""

import json
from typing import Annotated

import typer

from marginscope_cli.connection import TokenOption, UrlOption


def register(app: typer.Typer) -> None:
    app.command()(runs)


def runs(
    search: Annotated[str | None, typer.Argument(help="Words in the name, tags, notes or sweep.")] = None,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter", metavar="FIELD:OP:VALUE", help="Such as data.label_noise:gt:0. Can be repeated."
        ),
    ] = None,
    status: Annotated[list[str] | None, typer.Option(help="Any of these. Can be repeated.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="All of these. Can be repeated.")] = None,
    sweep: Annotated[str | None, typer.Option(help="A sweep's id.")] = None,
    sort: Annotated[str, typer.Option(help="A field, with - in front for descending.")] = "-number",
    column: Annotated[
        list[str] | None,
        typer.Option(help="A further field to show, such as measures.spectral_complexity. Can be repeated."),
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="At most this many runs. 0 lists all.")] = 50,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the runs as the REST API gives them.")
    ] = False,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """List runs, newest first."""
    from marginscope.client import Client
    from marginscope_cli.run_display import print_runs

    with Client(url, token) as client:
        found = client.runs(
            *filters or (),
            search=search,
            status=status or (),
            tags=tag or (),
            sweep=sweep,
            sort=sort,
            limit=limit + 1 if limit else None,
        )
    shown = found[: limit or None]
    if as_json:
        print(json.dumps(shown, indent=2))
    else:
        print_runs(shown, column or [])
    if len(found) > len(shown):
        typer.echo(f"More than these {limit} match. Use --limit 0 for all.", err=True)
