"""Where the `rooflens` command starts, before any library is imported."""

import gc
import importlib
import itertools
import os
import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["trace"] and os.name == "posix" and not any(a.startswith("--target") for a in arguments):
        early_start = importlib.import_module("rooflens.targets.early_start")
        early_start.begin(dict(itertools.pairwise(arguments)).get("--python") or early_start.default_python())
    if arguments[:1] != ["serve"]:
        gc.set_threshold(100_000)  # importing makes no garbage, and looking for it takes a tenth of a short command
    try:
        importlib.import_module("rooflens.cli.main").main()
    finally:
        gc.freeze()  # so that the interpreter does not search it all once more as it exits
