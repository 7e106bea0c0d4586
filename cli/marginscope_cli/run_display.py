"""Runs in a terminal. Names and reasons are users' text, so none of it is read as markup or escapes."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from marginscope.client.client import ACTIVE

Run = dict[str, Any]

_MOST_BARS = 12
_COLOR_OF = {"finished": "green", "running": "cyan", "failed": "red", "diverged": "yellow", "lost": "yellow"}


def print_runs(runs: Sequence[Run], columns: Sequence[str]) -> None:
    if not runs:
        print("No runs.")
        return
    for column in columns:
        if all(_value(run, column) is None for run in runs):
            print(f"None of these runs has {column!r}. --json shows what they have.", file=sys.stderr)
    table = Table(box=None, pad_edge=False)
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("name", overflow="fold", min_width=16)
    for title in ("status", "epoch", "train error", "test error", *columns):
        table.add_column(_plain(title), justify="left" if title == "status" else "right", no_wrap=True)
    console = Console()
    # An id that is cut short is of no use, and a pipe has no width.
    shows_id = not console.is_terminal or console.width >= 130
    if shows_id:
        table.add_column("id", no_wrap=True)
    if not console.is_terminal:
        console.width = 10_000
    for run in runs:
        errors = (_percent(run["train_error"]), _percent(run["test_error"]))
        chosen = (_plain(_value(run, column) or "") for column in columns)
        cells: tuple[str | Text, ...] = (
            str(run["number"]),
            _plain(run["name"]),
            _status(run),
            _epochs(run),
            *errors,
            *chosen,
        )
        table.add_row(*cells, *[run["id"]] * shows_id)
    console.print(table)


@contextmanager
def progress_display() -> Iterator[Callable[[list[Run]], None]]:
    """Bars for the runs under way, and a lasting line for each that ends. A log file gets only the lines."""
    console = Console(stderr=True, highlight=False)
    ended: set[str] = set()
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(runs: list[Run]) -> None:
            for run in runs:
                if run["status"] not in ACTIVE and run["id"] not in ended:
                    ended.add(run["id"])
                    console.print(_outcome(run), soft_wrap=True)
            live.update(_bars(runs), refresh=True)

        yield show


def _bars(runs: Sequence[Run]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, max_width=60)
    active = [run for run in runs if run["status"] == "running"][:_MOST_BARS]
    for run in active:
        state = run["activity"] or f"epoch {_epochs(run)}"
        table.add_row(_plain(run["name"]), ProgressBar(run["epochs"], run["epoch"], width=24), _plain(state))
    done = sum(run["status"] not in ACTIVE for run in runs)
    waiting = "" if active or done == len(runs) else ", waiting for a worker"
    table.add_row("All runs", ProgressBar(len(runs), done, width=24), f"{done}/{len(runs)}{waiting}")
    return table


def _outcome(run: Run) -> Text:
    details = f"epoch {run['epoch']:g}"
    if run["train_error"] is not None:
        details += f", train error {_percent(run['train_error'])}, test error {_percent(run['test_error'])}"
    reason = _plain(f". {run['reason']}") if run["reason"] else ""
    return Text.assemble(_status(run), "  ", _plain(run["name"]), f": {details}", reason)


def _status(run: Run) -> Text:
    unfitted = run["status"] == "finished" and run["fitted"] is False
    return Text(run["status"] + ", not fitted" * unfitted, _COLOR_OF.get(run["status"], ""))


def _epochs(run: Run) -> str:
    return f"{round(run['epoch'], 1):g}" + (f"/{run['epochs']:g}" if run["epochs"] else "")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _value(run: Run, field: str) -> str | None:
    measure = run["measures"].get(field.removeprefix("measures."))
    if measure is None:
        value = run["fields"].get(field, run.get(field))
        return None if value is None else str(value)
    if measure["value"] is not None:
        return f"{measure['value']:.4g}"
    return "unavailable" if measure["log10"] is None else f"10^{measure['log10']:.2f}"


def _plain(text: str) -> Text:
    return Text("".join(character if character.isprintable() else " " for character in text))
