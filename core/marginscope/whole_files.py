"""Files that appear whole or not at all, even if the process is killed."""

import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """Also makes the folders above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_chunks(path, [content])


def write_chunks(path: Path, chunks: Iterable[bytes]) -> None:
    # Tidying after a kill goes by the start of the name. The whole may be as long as the file system allows.
    partial = path.with_name(f"{path.name[:40]}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):  # it is renamed, or could not be made
            partial.unlink()
