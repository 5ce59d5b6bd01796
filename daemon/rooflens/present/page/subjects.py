"""A kernel on one target, with the name, colour and link that it has all over the page."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import columns, text
from rooflens.present.page.chart import colour
from rooflens.present.page.markup import Child, Markup, tag
from rooflens.service.report.contents import KernelEntry, PageContents, TargetResults


@dataclass
class PageSubject:
    listed: KernelEntry
    measured: TargetResults
    name: str
    place: str  # as path:line
    colour: str
    key: str  # the same after a refresh

    def to_source(self, *children: Child, kind: str = "") -> Markup:
        """A link that opens the source in an editor. In a browser it leads to the kernel's section, which quotes it."""
        where = {"data_uri": self.listed.path.as_uri(), "data_line": str(self.listed.line - 1)}
        return tag("a", children, href=f"#{self.key}", data_key=self.key, class_=kind or None, **where)

    def describe(self, result: Result, *facts: str) -> str:
        stale = [f"Stale: {self.measured.stale}."] if self.measured.stale else []
        return "\n".join([columns.name(result), *facts, *stale])


def identifier(*parts: object) -> str:
    return "i" + hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:10]


def subjects(contents: PageContents) -> list[PageSubject]:
    found = []
    for index, listed in enumerate(each for each in contents.kernels if each.measured):
        place = f"{contents.short_path(listed.path)}:{listed.line}"
        for measured in sorted(listed.measured, key=lambda each: each.target):
            names = {result.name for result in measured.results}
            name = text.one_line(names.pop() if len(names) == 1 else listed.kernel, 200)
            key = identifier(listed.path, listed.kernel, measured.target)
            found.append(PageSubject(listed, measured, name, place, colour(index), key))
    uses = Counter((each.name, each.measured.target) for each in found)
    for each in found:
        if uses[each.name, each.measured.target] > 1:
            each.name += f" ({each.place})"
    return found


def baseline_us(result: Result) -> float | None:
    """The time at which to draw the baseline, or None if this result is the baseline.

    It comes from the comparison's ratio, since times measured at different moments could contradict the verdict.
    """
    if result.comparison and result.median_us:
        return result.median_us / result.comparison.ratio
    return result.baseline.median_us if result.baseline and not result.baseline.is_current else None


def beside_text(result: Result, side: str, microseconds: float) -> str:
    found = result.comparison
    if side == "baseline" and found and found.baseline_median_us and found.median_us:
        old, new = units.duration(found.baseline_median_us), units.duration(found.median_us)
        return f"Its baseline, drawn at the time ratio of {found.ratio:.3f}: it took {old} against {new}"
    return f"Its {side}: {units.duration(microseconds)}"
