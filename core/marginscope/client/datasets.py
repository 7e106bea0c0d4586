"""Sending local files to a server as a data set."""

import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marginscope.client.http import Connection, ServerError
from marginscope.data.files.member import CHUNK_BYTES, is_clutter
from marginscope.data.limits import refuse_above
from marginscope.errors import ConflictError, InputError, MarginscopeError

Progress = Callable[[str, float | None], None]

_POLL_SECONDS = 0.1
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class _File:
    path: Path
    size: int
    before: bytes = b""
    after: bytes = b""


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
    try:
        filename, files, ending = _plan(paths)
        total = sum(len(file.before) + file.size + len(file.after) for file in files) + len(ending)
        refuse_above(listing["max_upload_bytes"], "max_upload_bytes", total, "The upload")
    except OSError as error:
        raise _unreadable(error) from error
    task = connection.json(
        "POST",
        "/datasets",
        params={**options, "name": name, "filename": filename},
        headers={"Content-Type": "application/octet-stream", "Content-Length": str(total)},
        content=_body(files, ending, total, progress),
    )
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


def _plan(paths: Sequence[Path]) -> tuple[str, list[_File], bytes]:
    """One file goes as it is. Anything else goes as a tar stream, which is never written to disk."""
    if len(paths) == 1 and paths[0].is_file():
        return _printable(paths[0].name), [_File(paths[0], paths[0].stat().st_size)], b""
    if len(paths) == 1:
        named = list(_walk(paths[0], "", ()))
    else:
        named = []
        for path in paths:
            if sum(other.resolve().name == path.resolve().name for other in paths) > 1:
                raise InputError(f"Two of the paths are named {path.name}. Add the folder that holds both.")
            named += _walk(path, path.name or path.resolve().name, ())
    if not named:
        raise InputError(f"There are no files in {', '.join(map(str, paths))}.")
    files = []
    for name, path in named:
        entry = tarfile.TarInfo(name)
        entry.size = path.stat().st_size
        files.append(_File(path, entry.size, entry.tobuf(), bytes(-entry.size % tarfile.BLOCKSIZE)))
    folder = paths[0].resolve().name.lstrip(".") if len(paths) == 1 else ""
    return _printable(folder) or "upload", files, _END_OF_TAR


def _walk(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Follows links, since subsets of a large data set are often made of them."""
    if path.is_file():
        yield name, path
    elif not path.is_dir():
        path.stat()  # raises for a missing file or a broken link
    elif (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            if not is_clutter(child.name):
                yield from _walk(child, f"{name}/{child.name}".lstrip("/"), (*above, real))


def _body(files: list[_File], ending: bytes, total: int, progress: Progress) -> Iterator[bytes]:
    sent = 0
    pending = bytearray()
    for file in files:
        for chunk in _chunks(file):
            pending += chunk
            if len(pending) >= CHUNK_BYTES:
                progress("Uploading", sent / total)
                yield bytes(pending)
                sent += len(pending)
                pending.clear()
    yield bytes(pending + ending)


def _chunks(file: _File) -> Iterator[bytes]:
    yield file.before
    left = file.size
    try:
        with file.path.open("rb") as stream:
            while left and (chunk := stream.read(min(left, CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk
            if left or stream.read(1):
                raise InputError(f"{file.path} changed during the upload. Try again once it is complete.")
    except OSError as error:
        raise _unreadable(error) from error
    yield file.after


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _unreadable(error: OSError) -> InputError:
    return InputError(f"Cannot read {error.filename}: {error.strerror}.")
