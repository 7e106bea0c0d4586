"""Tells who has gone silent, without comparing clocks."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Leases:
    """A lease expires when its heartbeat counter has not moved for `passes` looks.

    A laptop's sleep or a database outage pauses the looks along with the heartbeats, so it does no harm.
    """

    def __init__(self, passes: int) -> None:
        self._passes = passes
        self._seen: dict[Any, tuple[object, int]] = {}

    def expired(self, counters: Mapping[Key, object]) -> list[Key]:
        """Take one look at all live counters."""
        before = self._seen
        self._seen = {
            key: (counter, before[key][1] + 1 if key in before and before[key][0] == counter else 0)
            for key, counter in counters.items()
        }
        return [key for key, (_, still) in self._seen.items() if still >= self._passes]
