"""What a process has worked out of stored things, for as long as those stay as they were."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Holds one version for each key, and beyond `most_bytes` forgets what was used longest ago."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._entries = OrderedDict[Hashable, tuple[object, T, int]]()
        self._lock = threading.Lock()

    def get(self, key: Hashable, version: object) -> T | None:
        with self._lock:
            if key not in self._entries or self._entries[key][0] != version:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][1]

    def put(self, key: Hashable, version: object, value: T, size: int) -> None:
        """`version` must have been read no later than the value."""
        with self._lock:
            self._room += self._entries.pop(key)[2] if key in self._entries else 0
            self._entries[key] = version, value, size
            self._room -= size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][2]
