"""The whole page: one file that needs no network, and may run no script or style but its own."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from functools import cache
from importlib import resources

from rooflens.analysis import units
from rooflens.present import text
from rooflens.present.page import kernels, profiles, traces
from rooflens.present.page.markup import Child, Markup, notes, section, tag
from rooflens.present.page.rankings import rankings
from rooflens.present.page.results import results_table
from rooflens.present.page.roofline import rooflines
from rooflens.present.page.states import STANDINGS, badge, standing
from rooflens.present.page.subjects import PageSubject, subjects
from rooflens.service.report.contents import PageContents, ProfileEntry, TraceGroup

STALE = "Stale: the code has changed since this was recorded."
MOST_UNMEASURED = 100


def render(contents: PageContents) -> str:
    return document(contents.title, _body(contents))


def document(title: str, body: Child) -> str:
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; style-src {style_hash}; script-src {script_hash}"
    )
    head = Markup(
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
    )
    return "<!DOCTYPE html>\n" + tag(
        "html",
        tag("head", head, tag("title", f"Rooflens: {title}"), tag("style", style)),
        tag("body", tag("main", body), tag("div", id="readout", aria_hidden="true"), tag("script", script)),
        lang="en",
    )


def _body(contents: PageContents) -> Child:
    shown, warnings = subjects(contents), notes(contents.warnings, "note warn")
    widen = (
        tag("button", "Show all kernels", data_action="all", class_="action", hidden=True) if contents.is_part else None
    )
    is_empty = not (shown or contents.traces or contents.profiles)
    if len(shown) == 1:
        results: Child = warnings, kernels.alone(shown[0], widen)
    else:
        results = (
            _header(contents, shown, widen),
            warnings,
            _nothing_yet(contents) if is_empty else None,
            results_table(shown),
            rooflines(shown),
            rankings(shown),
            section("Kernels", kernels.cards(shown)),
        )
    return (
        results,
        section("Not yet benchmarked", _unmeasured(contents)),
        section("Traces", [_trace(each, is_open=at < kernels.MOST_OPEN) for at, each in enumerate(contents.traces)]),
        section("Profiles", list(map(_profile, contents.profiles))),
    )


def _header(contents: PageContents, shown: list[PageSubject], widen: Child) -> Markup:
    counts = Counter(standing(each.measured) for each in shown)
    tally = [badge(f"{counts[name]} {name}", kind) for name, kind in STANDINGS.items() if counts[name]]
    return tag("header", tag("h1", contents.title or "Results"), tally, widen)


def _trace(traced: TraceGroup, is_open: bool) -> Markup:
    body = traces.trace_body(traced)
    return _card(traces.trace_key(traced), traced.title, traces.inputs(traced), traced.stale, body, is_open)


def _profile(opened: ProfileEntry) -> Markup:
    about = profiles.origin(opened)
    if opened.report:
        link = tag("button", opened.name, data_action="profile", data_file=str(opened.report), class_="link")
        return tag("p", link, " ", tag("span", about, class_="dim"), class_="headline")
    body = profiles.profile_body(opened, can_extract=False)
    return _card(profiles.profile_key(opened), opened.name, about, opened.stale, body, is_open=True)


def _card(key: str, title: str, about: str, stale: bool, body: Child, is_open: bool) -> Markup:
    summary = tag("summary", tag("strong", text.one_line(title, 200)), badge("stale", "warn") if stale else None)
    top = tag("p", about, class_="origin"), notes([STALE] if stale else [], "note warn")
    return tag("details", summary, top, body, id=key, class_="card", open=is_open)


def _nothing_yet(contents: PageContents) -> Markup:
    mark = ["Put ", tag("code", "@rooflens.benchmark(args=...)"), " on a function. "] * (not contents.kernels)
    run = (
        "Click ",
        tag("b", "Benchmark this kernel"),
        " in the editor, or run ",
        tag("code", "rooflens bench ."),
        " in a terminal.",
    )
    return tag("div", tag("strong", "No results yet"), tag("p", mark, run), class_="empty")


def _unmeasured(contents: PageContents) -> Child:
    waiting = [each for each in contents.kernels if not each.measured]
    items = []
    for each in waiting[:MOST_UNMEASURED]:
        uri, place = each.path.as_uri(), f"{contents.short_path(each.path)}:{each.line}"
        link = tag("a", each.kernel, href=uri, data_uri=uri, data_line=each.line - 1)
        items.append(tag("li", link, " ", tag("span", place, class_="dim")))
    more = [f"And {units.count(len(waiting) - len(items), 'other')}."] * (len(items) < len(waiting))
    return (tag("ul", items), notes(more)) if items else None


@cache
def _asset(name: str) -> tuple[Markup, str]:
    content = resources.files("rooflens.present.page").joinpath(name).read_text(encoding="utf-8")
    return Markup(content), f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
