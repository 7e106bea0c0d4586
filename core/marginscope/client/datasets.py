"""Sending local files to a server as a data set."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from marginscope.client.http import Connection, ServerError
from marginscope.client.uploads import Progress, upload
from marginscope.errors import ConflictError, InputError, MarginscopeError

_POLL_SECONDS = 0.1


def add_dataset(
    connection: Connection,
    name: str,
    paths: Sequence[Path],
    options: Mapping[str, Any],
    progress: Progress = lambda activity, share: None,
) -> dict[str, Any]:
    """Upload files or folders, wait for the import, and return the data set with its preview."""
    # The server refuses these too, but its answer is only heard once everything is sent.
    listing = connection.get("/datasets")
    if not options.get("replace") and any(d["name"] == name and d["stored"] for d in listing["items"]):
        raise ConflictError(
            f"A data set named {name} exists. Choose another name, or use --replace to point the name at "
            "the new data. Earlier runs keep the data that they had."
        )
    params = {**options, "name": name}
    task = upload(connection, "/datasets", paths, params, listing["max_upload_bytes"], progress)
    _wait(connection, task, progress)
    return connection.get(f"/datasets/{name}")


def _wait(connection: Connection, task: dict[str, Any], progress: Progress) -> None:
    route = f"/dataset-imports/{task['id']}"
    try:
        while task["status"] == "running":
            progress(task["activity"], task["progress"])
            time.sleep(_POLL_SECONDS)
            task = connection.get(route)
    except KeyboardInterrupt:
        with suppress(MarginscopeError):
            connection.post(f"{route}/cancel")
        raise
    if task["status"] == "cancelled":
        raise ServerError("The import was cancelled.")
    if task["status"] == "failed":
        raise InputError(task["error"], (task["error_option"],) if task["error_option"] else ())
