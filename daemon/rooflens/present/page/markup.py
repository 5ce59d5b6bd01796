"""Builds HTML and SVG. A plain string is always escaped, so users' text cannot become markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from rooflens.present.text import one_line


class Markup(str):
    """HTML or SVG text that is already escaped."""


Child: TypeAlias = "str | Iterable[Child] | None"
Attribute: TypeAlias = str | float | bool | None


def tag(name: str, /, *children: Child, **attributes: Attribute) -> Markup:
    """Builds an element. `class_` and `data_key` give `class` and `data-key`. None and False omit an attribute."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Markup(f"<{name}{written}>{join(children)}</{name}>")


def join(child: Child) -> Markup:
    if child is None or isinstance(child, Markup):
        return child or Markup()
    if isinstance(child, str):
        return Markup(html.escape("\n".join(one_line(line, 20_000) for line in child.expandtabs(4).split("\n"))))
    return Markup("".join(map(join, child)))


def notes(sentences: Iterable[str | None], kind: str = "note") -> list[Markup]:
    return [tag("p", sentence, class_=kind) for sentence in dict.fromkeys(sentences) if sentence]


def section(title: str, *body: Child) -> Markup | None:
    """None if the body is empty."""
    return tag("section", tag("h2", title), written) if (written := join(body)) else None


def facts(values: Mapping[str, str | None]) -> Markup | None:
    known = [(tag("dt", name), tag("dd", value)) for name, value in values.items() if value]
    return tag("dl", known) if known else None


def _value(value: str | float | bool) -> str:
    return f"{value:.1f}" if isinstance(value, float) else html.escape(one_line(str(value)))
