"""The requests that the server's benchmarks time, as the dashboard sends them."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx

MEASURES = ("spectral_complexity", "fisher_rao", "path_norm_2")
SORTED_BY = "spectral_complexity"
PAGE = 50


class Query(NamedTuple):
    path: str
    params: dict[str, Any]

    def send(self, http: httpx.Client) -> httpx.Response:
        return http.get(self.path, params=self.params).raise_for_status()

    def answer(self, http: httpx.Client) -> Any:
        return self.send(http).json()


def some_of(run_ids: Sequence[str], count: int = 50, seed: int = 0) -> list[str]:
    """From all over the store."""
    return random.Random(seed).sample(run_ids, count)


def histories(run_ids: Sequence[str]) -> Query:
    return Query("/compare/history", {"run": run_ids, "name": MEASURES})


def overlay(run_ids: Sequence[str]) -> Query:
    return Query("/compare/margins", {"run": run_ids, "normalizer": "spectral_complexity"})


def sorted_page() -> Query:
    return Query("/runs", {"sort": f"-measures.{SORTED_BY}", "limit": PAGE})


def in_ms(seconds: dict[str, float]) -> str:
    return ", ".join(f"{name} {1000 * time:.1f} ms" for name, time in seconds.items())
