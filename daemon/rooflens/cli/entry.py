"""Where the `rooflens` command starts, before any library is imported."""

import gc
import itertools
import os
import re
import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["trace"] and os.name == "posix":
        from rooflens.targets import early_start

        if re.fullmatch(r"-(?!-|[sdvh]$|[sd]\w+=|d(b?float|fp|bf|int)\d).+", "".join(arguments[1:2])):
            sys.argv[2] = f" {sys.argv[2]}"  # "-x" is an expression, and no flag
        named = dict(itertools.pairwise(arguments)).get("--python")
        if not any(argument.startswith("--target") for argument in arguments):
            early_start.begin(named or early_start.default_python())
    if arguments[:1] != ["serve"]:
        gc.set_threshold(100_000)  # importing makes no garbage, and looking for it takes a tenth of a short command
    from rooflens.cli import main

    try:
        main.main()
    finally:
        gc.freeze()  # so that the interpreter does not search it all once more as it exits
