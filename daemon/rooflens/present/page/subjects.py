"""A kernel on one target, with the name, number, colour and links that it has all over the page."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import columns, text
from rooflens.present.headline import verdict
from rooflens.present.page.chart import COLOURS, colour
from rooflens.present.page.comparisons import change
from rooflens.present.page.markup import Child, Markup, tag
from rooflens.present.page.states import STANDINGS, is_problem, point_standing, standing, urgency
from rooflens.service.report.contents import KernelEntry, PageContents, TargetResults

MOST_SECTIONS = 60  # kernels that have a section of their own and a place on the roofline


@dataclass
class PageSubject:
    listed: KernelEntry
    measured: TargetResults
    name: str
    place: str  # as path:line
    colour: str
    key: str  # the same after a refresh
    number: int | None = None  # where there are too many kernels for a colour each
    has_section: bool = True

    @cached_property
    def by_interest(self) -> list[Result]:
        """Its points: problems first, and then from the longest down."""

        def order(result: Result) -> tuple[int, bool, float]:
            name = point_standing(result)
            return urgency(name if is_problem(name) else "correct"), result.is_reference, -(result.time_us or 0)

        return sorted(self.measured.results, key=order)

    @cached_property
    def _uri(self) -> str:
        return self.listed.path.as_uri()

    def point_key(self, result: Result) -> str:
        return f"{self.key}-{identifier(result.name, result.params)}"

    def point_name(self, result: Result) -> str:
        is_own = result.params and self.name.startswith(result.name)
        return text.parameters(result) if is_own else columns.name(result)

    def swatch(self) -> Markup:
        if self.number:
            return tag("span", str(self.number), class_=f"count {self.colour}")
        return tag("span", class_=f"swatch {self.colour}")

    def to_source(self, *children: Child, kind: str = "", key: str = "") -> Markup:
        """A link that opens the source in an editor. In a browser it leads to the kernel's section, which quotes it."""
        where = {"data_uri": self._uri, "data_line": str(self.listed.line - 1)}
        href = f"#{self.key}" if self.has_section else self._uri
        return tag("a", children, href=href, data_key=key or self.key, class_=kind or None, **where)

    def to_line(self, path: str | None, line: int | None) -> Child:
        """A link to a line of the code as it ran."""
        if not (path and line and os.path.isabs(path)):
            return None
        where = {"data_uri": Path(path).as_uri(), "data_line": str(line - 1)}
        return " ", tag("a", f"{os.path.basename(path)}:{line}", href=f"#{self.key}", **where)

    def action(self, title: str, name: str) -> Markup:
        """A button that only an editor shows."""
        which = {"data_uri": self._uri, "data_kernel": self.listed.kernel, "data_target": self.measured.target}
        return tag("button", title, data_action=name, class_="action", hidden=True, **which)

    def describe(self, result: Result, *facts: str) -> Markup:
        """A point's tooltip, which is also its accessible name."""
        name = f"{self.name} [{self.point_name(result)}]" if len(self.measured.results) > 1 else self.name
        stale = f"Stale: {self.measured.stale}." if self.measured.stale else ""
        return tag("title", "\n".join(filter(None, [name, in_brief(result), *facts, stale])))


def identifier(*parts: object) -> str:
    return "i" + hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:10]


def subjects(contents: PageContents) -> list[PageSubject]:
    """Problems first, and otherwise in the order of their files and lines."""
    found = []
    for index, listed in enumerate(each for each in contents.kernels if each.measured):
        place = f"{contents.short_path(listed.path)}:{listed.line}"
        for measured in sorted(listed.measured, key=lambda each: each.target):
            names = {result.name for result in measured.results}
            name = text.one_line(names.pop() if len(names) == 1 else listed.kernel, 200)
            key = identifier(listed.path, listed.kernel, measured.target)
            found.append(PageSubject(listed, measured, name, place, colour(index), key))
    uses = Counter((each.name, each.measured.target) for each in found)
    found.sort(key=_priority)
    for number, each in enumerate(found, 1):
        if uses[each.name, each.measured.target] > 1:
            each.name += f" ({each.place})"
        each.has_section = number <= MOST_SECTIONS
        if len(found) > COLOURS:
            name = standing(each.measured)
            each.number, each.colour = number, STANDINGS[name] if is_problem(name) else colour(0)
    return found


def _priority(subject: PageSubject) -> tuple[int, int]:
    """A problem that has gone stale stays above the rest, so that its row does not vanish as it is being fixed."""
    name = point_standing(subject.by_interest[0])
    return (int(bool(subject.measured.stale)), urgency(name)) if is_problem(name) else (2, 0)


def in_brief(result: Result) -> str:
    """The verdict and the main figures."""
    parts = (
        verdict(result),
        change(result),
        "hazard" if point_standing(result) == "hazard" else "",
        result.time_us and units.duration(result.time_us),
        result.pct_roofline and f"{units.percent(result.pct_roofline)} of roofline",
        result.speedup_vs_ref and f"{units.figure(result.speedup_vs_ref)}× {result.reference}",
    )
    return " · ".join(str(each) for each in parts if each)
