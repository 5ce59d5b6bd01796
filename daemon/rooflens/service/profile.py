"""Reads a saved profile."""

from __future__ import annotations

from pathlib import Path

from rooflens.profilers.reading import read
from rooflens.service.analysis import Analysis as Analysis
from rooflens.service.analysis import fill


def analyze(path: Path) -> Analysis:
    answer = Analysis()
    fill(answer, read(path))
    return answer
