"""The options of every command that talks to a server."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from marginscope.client import Connection

UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="MARGINSCOPE_URL", show_default="http://127.0.0.1:8000", help="The server's address."
    ),
]
TokenOption = Annotated[
    str | None,
    typer.Option("--token", envvar="MARGINSCOPE_TOKEN", help="The server's token, if it asks for one."),
]


def connect(url: str | None, token: str | None) -> "Connection":
    from marginscope.client import Connection

    return Connection(url, token)
