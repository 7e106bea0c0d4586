"""Everything that needs a GPU. It downloads nothing.

    python -m benchmarks.gpu [check] [serve] [time] [figure --cifar10 PATH]

All but `serve` also run from a checkout that is not installed, with PYTHONPATH=core:worker.
"""

import argparse
import sys
from pathlib import Path

import torch

from benchmarks.gpu import checks, figure, speed

PARTS = ("check", "serve", "time", "figure")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="*", help="all but figure by default")
    parser.add_argument("--device", default="cuda", type=torch.device, help="cuda, cuda:N, or cpu")
    parser.add_argument("--case", action="append", choices=checks.CASES, help="check: all by default")
    parser.add_argument("--cifar10", type=Path, help="figure: an archive of all of CIFAR-10")
    parser.add_argument("--seed", action="append", type=int, help="figure: 0, 1 and 2 by default")
    parser.add_argument("--output", default=Path("scratch"), type=Path, help="figure: a folder for reports")
    arguments = parser.parse_args(argv)
    parts, device = arguments.part or PARTS[:3], arguments.device
    if unknown := set(parts) - set(PARTS):
        parser.error(f"There is no part {min(unknown)!r}. Choose from: {', '.join(PARTS)}.")
    if "figure" in parts and not (arguments.cifar10 and arguments.cifar10.is_file()):
        parser.error("figure needs --cifar10 with the path of an archive.")
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA device. --device cpu runs the same checks.")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"torch {torch.__version__} on {hardware}")

    passed = "check" not in parts or checks.check_all(arguments.case or checks.CASES, device)
    if "serve" in parts:
        from benchmarks.gpu.serving import check_a_worker  # needs the server's dependencies

        passed &= check_a_worker(device)
    if "time" in parts:
        for result in speed.compare(device):
            print(result, flush=True)
    if "figure" in parts:
        figure.train_all(arguments.cifar10, arguments.seed or [0, 1, 2], device, arguments.output)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
