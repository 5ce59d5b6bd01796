"""A kernel's inlay hint: the next most useful facts, after those on its lens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present.fitting import Part, choose, join, part
from rooflens.present.headline import Weight, parts


def hint(results: Sequence[Result], lens: str, columns: int) -> str:
    """Whole parts only, so it may be empty."""
    candidates = [*_further(results), *parts(results, stale=False, names_target=False)]
    candidates = [each for each in candidates if each.weights[-1] != Weight.NOTES]  # a count is no fact
    unsaid = [each for each in candidates if not any(form in lens for form in each.forms)]
    return join(choose([each for each in unsaid if len(each.forms[-1]) <= columns], columns))


def _further(results: Sequence[Result]) -> Iterator[Part]:
    if slower := [result.comparison for result in results if result.comparison and result.is_slower]:
        causes = max(slower, key=lambda each: each.ratio).changes
        yield from (part((cause, Weight.EXPLANATION + 1 / (2 + index))) for index, cause in enumerate(causes))
    wrong = next((result.mismatch for result in results if result.status == "wrong" and result.mismatch), None)
    if wrong and wrong.max_abs_error is not None:
        yield part((f"largest error {wrong.max_abs_error:.3g}", Weight.EXPLANATION))
    if len(results) == 1 and results[0].status == "ok":
        result = results[0]
        rate, unit = (result.tflops, "TFLOP/s") if result.bound == "compute" else (result.gbps, "GB/s")
        if rate:
            yield part((f"{units.figure(rate)} {unit}", Weight.DETAIL))
