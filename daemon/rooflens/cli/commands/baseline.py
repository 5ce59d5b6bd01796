"""`rooflens baseline`."""

from __future__ import annotations

import json
from pathlib import Path

from rich.console import Console

from rooflens.cli.paths import split_path
from rooflens.cli.run import complain
from rooflens.errors import CannotRun
from rooflens.model.baselines import BaselineAction, BaselineResponse
from rooflens.present.terminal.baselines import print_outcome
from rooflens.service.baselines.actions import act


def run(action: BaselineAction, paths: list[str], number: int | None, targets: list[str], as_json: bool) -> int:
    try:
        if not paths and action in ("accept", "pin", "clear"):
            raise CannotRun(f"Say what to {action}: FILE::NAME, a file, or . for every kernel under this folder.")
        if number is not None and action not in ("accept", "pin"):
            raise CannotRun("--run goes with `baseline pin` or `baseline accept`.")
        outcome = act(action, list(map(split_path, paths)) or [(Path.cwd(), None)], number, targets)
    except CannotRun as error:
        outcome = BaselineResponse(error=str(error))
    if as_json:
        print(json.dumps(outcome.to_json(), allow_nan=False))
    elif not outcome.error:
        print_outcome(action, outcome, Console())
    complain(outcome.warnings, outcome.error)
    return 2 if outcome.error else 0
