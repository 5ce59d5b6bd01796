"""Reads results that `--save` or kernelmeter wrote. They hold only figures: nothing in them is run."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from rooflens.analysis.comparison import Figures, difference, figures, setup
from rooflens.config.files import read_json
from rooflens.errors import CannotRun, explain_invalid
from rooflens.model.response import SCHEMA
from rooflens.model.results import Baseline, Result

LARGEST_MB = 256
SHORTEST_US, LONGEST_US = 1e-6, 1e12
_REMEDY = "Give --compare a file that `rooflens bench --save` or `kernelmeter bench --save` wrote."


class _KernelmeterRow(BaseModel):
    name: str
    ms_median: float | None
    correct: bool | None = None
    error: str | None = None


class NoMatch(Exception):
    """No baseline matches this result. The message says why."""


@dataclass
class SavedResults:
    name: str
    results: list[Result] = field(default_factory=list)
    kernelmeter: list[_KernelmeterRow] | None = None

    def match(self, result: Result) -> tuple[Baseline, Figures]:
        if self.kernelmeter is not None:
            return self._match_kernelmeter(result, self.kernelmeter)
        alike = [old for old in self.results if (old.function, old.params) == (result.function, result.params)]
        # Two checkouts lie in different folders, so paths are compared from their ends.
        best = max((_shared_tail(old.path, result.path) for old in alike), default=0)
        alike = [old for old in alike if best and _shared_tail(old.path, result.path) == best]
        alike = [old for old in alike if old.name == result.name] or alike
        alike = [old for old in alike if old.target == result.target] or alike
        if len(alike) != 1:
            raise NoMatch(f"{self.name} has {'several results' if alike else 'no result'} for it.")
        old, ours, theirs = alike[0], setup(result), setup(alike[0])
        points = [o for o in self.results if (o.path, o.function, o.target) == (old.path, old.function, old.target)]
        if not (ours and theirs) or any(point.status == "wrong" for point in points):
            raise NoMatch(f"in {self.name} it was wrong, failed or was not timed.")
        if ours != theirs:
            raise NoMatch(f"its result in {self.name} {difference(ours, theirs)}.")
        baseline = old.as_baseline("file", label=self.name)
        baseline.run = None  # a number in somebody else's history
        return baseline, figures(old)

    def _match_kernelmeter(self, result: Result, rows: list[_KernelmeterRow]) -> tuple[Baseline, Figures]:
        named = [row for row in rows if row.name == result.name]
        if len(named) != 1 or result.params:
            raise NoMatch(f"{self.name} has no single result for it.")
        median = (named[0].ms_median or 0) * 1e3
        if named[0].error or named[0].correct is False or not _is_time(median):
            raise NoMatch(f"in {self.name} it was wrong or failed.")
        return Baseline("file", median, self.name, correct=named[0].correct), Figures(median, median, median)


def read_saved(path: Path) -> SavedResults:
    document = read_json(path, LARGEST_MB, _REMEDY)
    try:
        if isinstance(document, list):
            return SavedResults(path.name, kernelmeter=_validate(list[_KernelmeterRow], document))
        if not isinstance(document, dict) or not isinstance(document.get("schema"), int) or "results" not in document:
            raise CannotRun(f"{path} holds no benchmark results. {_REMEDY}")
        if document["schema"] > SCHEMA:
            raise CannotRun(f"{path} was written by a newer Rooflens. Upgrade to read it.")
        results: list[Result] = _validate(list[Result], document["results"])
    except ValidationError as error:
        raise CannotRun(f"{path} is not as it was saved ({explain_invalid(error)[:300]}). {_REMEDY}") from error
    for result in results:
        times = [result.median_us, result.ref_median_us, *(result.samples_us or ())]
        if not all(time is None or _is_time(time) for time in times):
            raise CannotRun(f"{path} has a time for {result.name} that is no time at all. {_REMEDY}")
        if result.samples_us and not min(result.samples_us) <= (result.median_us or 0) <= max(result.samples_us):
            raise CannotRun(f"{path} has a median for {result.name} that is not of its samples. {_REMEDY}")
    return SavedResults(path.name, results)


def _validate(kind: Any, value: object) -> Any:
    return TypeAdapter(kind).validate_python(value)


def _is_time(microseconds: float) -> bool:
    return SHORTEST_US <= microseconds <= LONGEST_US


def _shared_tail(one: str, other: str) -> int:
    pairs = zip(reversed(Path(one).parts), reversed(Path(other).parts))
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
