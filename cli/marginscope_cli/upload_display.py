"""What commands that upload files show: progress, notes and refusals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from marginscope.errors import InputError


def plain(text: str) -> str:
    """Names from a file must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def with_flags(error: InputError, options: list[str]) -> str:
    """The server's messages name options as the REST API spells them."""
    message = str(error)
    for option in options:
        flag = "--" + option.replace("_", "-")
        if "_" in option:
            message = message.replace(option, flag)
        elif option == "header":
            message = message.replace("Set header to true or false", "Use --header or --no-header")
        elif error.field == (option,):
            message = message.replace(f"et {option}", f"et {flag}")
    return "\n".join(map(plain, message.splitlines()))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Uploading", total=1.0)

        def show(activity: str, share: float | None) -> None:
            if not console.is_terminal and plain(activity) != bar.tasks[0].description:
                typer.echo(f"{plain(activity)}...", err=True)
            bar.update(task, description=plain(activity), completed=share or 0.0)

        yield show
