"""`rooflens profile analyze`."""

from __future__ import annotations

from pathlib import Path

from rooflens.cli.answering import answer_here
from rooflens.present.profile import analysis
from rooflens.service.profile import Analysis, analyze


def run(path: Path, as_json: bool) -> int:
    return answer_here(Analysis(), lambda answer: vars(answer).update(vars(analyze(path))), analysis, as_json)
