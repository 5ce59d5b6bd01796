"""With no GPU: results for the cases that are too large, and which later ones need not be tried."""

from __future__ import annotations

import collections
from dataclasses import replace

from rooflens.analysis.sizes import smaller_sizes
from rooflens.service.options import DEFAULT_TIMEOUT_SECONDS
from rooflens.worker.protocol import Case, CaseSelector, Skipped

SERIES_SECONDS = 90.0  # for one series of a script's own sizes, with the default time-out


def message(skipped: Skipped) -> str:
    smaller = smaller_sizes(skipped.sizes, skipped.excess)
    flags = " ".join(f"--sweep {name}={size}" for name, size in smaller.items())
    advice = (
        f"Ask for a smaller size, such as {flags}" if smaller else f"Use inputs {skipped.excess:,.0f} times smaller"
    )
    return f"Skipped: too large to check without a GPU. {skipped.reason}. {advice}, or run it on a GPU."


class Skipper:
    def __init__(self, selector: CaseSelector, timeout: float) -> None:
        self._most_seconds = (
            None if selector.asks_for_sizes else SERIES_SECONDS * max(timeout / DEFAULT_TIMEOUT_SECONDS, 1)
        )
        self._too_large: list[tuple[Case, Skipped]] = []
        self._seconds: collections.Counter[str] = collections.Counter()

    def add(self, case: Case, skipped: Skipped | None, seconds_on_cpu: float) -> None:
        if case.series is None or case.is_test:
            return
        self._seconds[case.series] += round(seconds_on_cpu)
        if skipped:
            self._too_large.append((case, skipped))

    def reason_to_skip(self, case: Case) -> Skipped | None:
        """A reference is skipped with any of its kernels. The message is the first's, so that they show as one."""
        for other, skipped in self._too_large:
            is_larger = other.sizes and all(case.sizes.get(name, 0) >= size for name, size in other.sizes.items())
            is_alike = other.series == case.series and (
                other.provider in (None, case.provider) or other.is_reference or case.is_reference
            )
            if is_alike and is_larger and not case.is_test:
                return skipped
        if case.series and self._most_seconds and self._seconds[case.series] > self._most_seconds:
            skipped = Skipped(f"The points before it have taken over {self._most_seconds:g} s", case.sizes, 2.0)
            self._too_large.append((replace(case, sizes=dict.fromkeys(case.sizes, 0), provider=None), skipped))
            return skipped
        return None
