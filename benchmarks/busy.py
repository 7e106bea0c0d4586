"""Small runs beside another process that keeps a core busy, and submitting many seeds of a deep model."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from joblib import cpu_count

from benchmarks.stores import Place
from benchmarks.sweep import submit_and_wait
from benchmarks.timing import Result, side_by_side
from marginscope.specs import SweepSpec

_SMALL = {"data": {"dataset": "digits", "train_size": 400}, "training": {"epochs": 10}, "device": "cpu"}
# Just large enough for a worker to give it all of its threads.
_LARGER = _SMALL | {"model": {"width": 384}}
_DEEP = {"kind": "resnet", "blocks": 18}


def run() -> list[Result]:
    os.environ.pop("OMP_NUM_THREADS", None)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            results = [_beside("small", _SMALL, 1.3), _beside("larger", _LARGER, None)]
        finally:
            busy.kill()
    return [*results, _submitting()]


def _beside(size: str, base: Mapping[str, object], target: float | None) -> Result:
    # One worker with all the cores is the worst case.
    threaded, single = _runs(base, cpu_count()), _runs(base, 1)
    detail = f"{threaded:.1f} s with {cpu_count()} cores, {single:.1f} s with one"
    return Result(f"18 {size} runs beside a busy core", threaded / single, detail, at_most=target)


def _runs(base: Mapping[str, object], cores: int) -> float:
    with tempfile.TemporaryDirectory() as home, Place(Path(home)).serve(workers=1, cores=cores) as server:
        submit_and_wait(server, SweepSpec(base=base))
        return submit_and_wait(server, SweepSpec(base=base, seeds=list(range(18)))).seconds


def _submitting() -> Result:
    with tempfile.TemporaryDirectory() as home, Place(Path(home)).serve() as server:

        def submit(model: dict[str, object]) -> None:
            sweep = {"base": {"data": {"dataset": "digits"}, "model": model}, "seeds": list(range(2000))}
            server.http.post("/sweeps", json=sweep).raise_for_status()

        seconds = side_by_side({"deep": partial(submit, _DEEP), "usual": partial(submit, {})}, repeats=2)
    detail = f"{seconds['deep']:.2f} s for a ResNet-110, {seconds['usual']:.2f} s for the default MLP"
    return Result("Submitting 2,000 seeds", seconds["deep"] / seconds["usual"], detail, at_most=2)
