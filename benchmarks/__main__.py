"""Runs benchmarks, each in a process of its own: python -m benchmarks [NAME...]"""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path


def names() -> list[str]:
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    return [file.stem for file in files if "\ndef run() ->" in file.read_text(encoding="utf-8")]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", nargs="*", help=f"all by default: {', '.join(names())}")
    chosen = parser.parse_args().name or names()
    if unknown := set(chosen) - set(names()):
        parser.error(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(names())}.")
    if len(chosen) > 1:
        return max(subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in chosen)
    for result in import_module(f"benchmarks.{chosen[0]}").run():
        print(result, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
