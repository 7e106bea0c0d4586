"""Large files by key, in a folder or an object store."""

import posixpath
from contextlib import suppress
from pathlib import Path

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from marginscope.errors import InputError
from marginscope.whole_files import write_whole


class Artifacts:
    """Keys are relative paths that the store makes up, never a user's text."""

    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"MARGINSCOPE_ARTIFACT_URL cannot be used: {error}") from None

    def put(self, key: str, content: bytes) -> None:
        """Write a file that appears whole or not at all."""
        if isinstance(self._files, LocalFileSystem):
            write_whole(Path(self._path(key)), content)
        else:
            self._files.pipe_file(self._path(key), content)

    def get(self, key: str) -> bytes:
        """Raises FileNotFoundError for an unknown key."""
        return self._files.cat_file(self._path(key))

    def exists(self, key: str) -> bool:
        return self._files.exists(self._path(key))

    def copy(self, source: str, target: str) -> None:
        self.put(target, self.get(source))

    def keys(self, folder: str) -> list[str]:
        """Every key below a folder."""
        return [posixpath.relpath(path, self._root) for path in self._files.find(self._path(folder))]

    def remove(self, key: str) -> None:
        """Remove a file, or a folder with all that it holds. An unknown key is no error."""
        with suppress(FileNotFoundError):
            if isinstance(self._files, LocalFileSystem):
                self._files.rm(self._path(key), recursive=True)
            else:
                for found in self.keys(key):
                    self._files.rm_file(self._path(found))

    def _path(self, key: str) -> str:
        return posixpath.join(self._root, key)
