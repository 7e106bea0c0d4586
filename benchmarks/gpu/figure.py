"""Bartlett's Fig. 2 on all of CIFAR-10: the `bartlett-margins` study at the paper's scale, with no server."""

import gzip
import json
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from marginscope.data import prepare
from marginscope.data.readers import read_paths
from marginscope.report import Report
from marginscope.specs import RunSpec
from marginscope_worker.training import train

LABELS = {"true": 0, "random": 1}


def spec_of(labels: str, seed: int) -> RunSpec:
    return RunSpec.model_validate(
        {
            "seed": seed,
            "data": {"dataset": "cifar10", "label_noise": LABELS[labels]},
            "model": {"kind": "alexnet"},
            "training": {"learning_rate": 0.01, "batch_size": 32, "epochs": 150},
            "measuring": {"snapshots": 2},
        }
    )


def train_all(archive: Path, seeds: Iterable[int], device: torch.device, output: Path) -> None:
    """Keeps each run's last report, as gzipped JSON that `Report.from_dict` reads."""
    dataset = read_paths([archive]).dataset
    print(f"{dataset.info.n_train} training and {dataset.info.n_test} test images")
    output.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        for labels in LABELS:
            spec, start = spec_of(labels, seed), time.perf_counter()
            *_, last = train(spec, prepare(dataset, spec.data), device=device, cuda_graphs=True)
            name = f"{labels}-labels-seed-{seed}"
            if last.report is None:
                raise SystemExit(f"{name} did not finish: {last.ending}")
            fitted = f"first fit at epoch {last.first_zero_error_epoch}"
            print(
                f"{name}: {time.perf_counter() - start:.0f} s, {fitted}, {_describe(last.report)}", flush=True
            )
            content = json.dumps(last.report.to_dict()).encode()
            (output / f"{name}.json.gz").write_bytes(gzip.compress(content))


def _describe(report: Report) -> str:
    raw, normalized = (np.median(report.margins("train", by)) for by in ("none", "spectral_complexity"))
    return (
        f"errors {report.train_error:.4f} and {report.test_error:.4f}, median margin {raw:.3g} raw and "
        f"{normalized:.3g} normalized, Lipschitz constant {report['lipschitz'].value:.3g}"
    )
