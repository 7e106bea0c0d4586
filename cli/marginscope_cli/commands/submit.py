"""`marginscope submit`: queue a run or a sweep from a file."""

import sys
from typing import Annotated, Any

import typer

from marginscope_cli.connection import TokenOption, UrlOption


def register(app: typer.Typer) -> None:
    app.command()(submit)


def submit(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A run or a sweep in YAML, TOML or JSON; - for standard input."),
    ],
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Show progress until the end, and exit with 1 unless all runs finish."),
    ] = False,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Queue a run or a sweep, and print the id of each run."""
    from marginscope.client import Client
    from marginscope.client.spec_files import MAX_BYTES, parse_spec, read_spec
    from marginscope.errors import InputError

    spec = (
        parse_spec(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input") if file == "-" else read_spec(file)
    )
    with Client(url, token) as client:
        try:
            work = client.submit(spec)
        except InputError as error:
            raise InputError(f"Nothing was queued. {error}") from None
        ids = work.get("run_ids", [work["id"]])
        print(*ids, sep="\n", flush=True)
        what = f"the sweep {work['name']!r} ({len(ids)} runs)" if "run_ids" in work else repr(work["name"])
        print(f"Queued {what} at {client.url}", file=sys.stderr)
        if wait:
            _wait(client, ids)


def _wait(client: Any, ids: list[str]) -> None:
    from marginscope_cli.run_display import progress_display

    try:
        with progress_display() as show:
            runs = client.wait(ids, progress=show)
    except KeyboardInterrupt:
        print("Stopped waiting. The runs go on.", file=sys.stderr)
        raise typer.Exit(130) from None
    if unfinished := sum(run["status"] != "finished" for run in runs):
        print(f"{unfinished} of {len(runs)} runs did not finish.", file=sys.stderr)
        raise typer.Exit(1)
