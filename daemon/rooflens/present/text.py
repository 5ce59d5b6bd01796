"""Parts of a result as text, and users' text made safe for each place that shows it."""

from __future__ import annotations

import itertools
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rooflens.analysis.units import duration, percent
from rooflens.model.results import Result, Roof
from rooflens.present import width
from rooflens.targets.target import LOCAL
from rooflens.worker.protocol import DeviceInfo

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")
_MARKDOWN = re.compile(r"[\\`*\[\]<>&|~#$@]|(?<!\w)_+|_+(?!\w)|:(?=//)|(?<=www)\.")

UNKNOWN = "–"
WIDTH = 120
_NUMBERING = ("#", "change")  # headings of a first column that needs the second to tell rows apart


class Verbatim(str):
    """A block that is never wrapped, such as a listing."""


def latency(result: Result) -> str:
    """The time behind the rates."""
    return (
        f"{duration(result.kernel_us)} kernel"
        if result.kernel_us and result.rates_from == "kernel_us"
        else median(result)
    )


def median(result: Result) -> str:
    if result.median_us is None:
        return ""
    return duration(result.median_us) + ("" if result.spread_pct is None else f" ±{result.spread_pct:.1f}%")


def parameters(result: Result) -> str:
    return assignments(result.params)


def assignments(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def on(target: str) -> str:
    return "" if target in (LOCAL, "") else f" on {target}"


def device_name(device: DeviceInfo) -> str:
    threads = f", {device.threads} thread{'' if device.threads == 1 else 's'}" if device.threads else ""
    return f"{device.name} ({device.id}{threads})"


def roof_name(roof: Roof) -> str:
    return f"the datasheet's, of {roof.card}" if roof.basis == "datasheet" else "measured"


def standing(roofs: Sequence[Roof], between: str = ", which the lens uses, and ") -> str:
    """The percent of each roof, as text. The first roof is the one that headlines use."""
    shares = [
        f"{percent(roof.pct)} of the {f'{roof.card} datasheet' if roof.basis == 'datasheet' else 'measured'} roof"
        for roof in roofs
        if roof.pct is not None
    ]
    return between.join(shares)


def one_line(text: str, limit: int = 4000) -> str:
    """Reduces text to one line with no control characters, which a terminal would treat as commands."""
    line = _CONTROL.sub(" ", text)
    return line if len(line) <= limit else line[: limit - 1] + "…"


def label(text: str, limit: int = 4000) -> str:
    """Escapes text for lenses and messages, where VS Code would make an icon of $(name) and a link of [a](b)."""
    return one_line(text, limit).replace("$(", "$\u200b(").replace("](", "]\u200b(")


def markdown(text: str) -> str:
    return _MARKDOWN.sub(lambda match: "".join(f"\\{character}" for character in match[0]), one_line(text))


def table(rows: list[list[str]]) -> str:
    """A Markdown table whose first row is the headings. It is padded, so that it reads as plain text too."""
    cells = [list(map(markdown, row)) for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells)]
    cells.insert(1, [":".ljust(each, "-") for each in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def aligned(rows: list[list[str]]) -> str:
    """An aligned table for hovers, where VS Code draws a Markdown table's columns with no gap between them."""
    return fenced(columns(rows, left=len(rows[0])))


def columns(rows: list[list[str]], left: int = 1) -> str:
    """A plain-text table. The first `left` columns are left-aligned, and columns with only a heading are dropped."""
    every = [list(map(one_line, column)) for column in zip(*rows)]
    kept = [index for index, column in enumerate(every) if any(column[1:]) or len(rows) == 1]
    cells, left = [every[index] for index in kept], sum(index < left for index in kept)
    if not cells:
        return ""
    keys = min(2 if cells[0][0] in _NUMBERING else 1, len(cells))
    parts = width.split_table(
        [max(map(len, column)) for column in cells], text=range(left), keys=keys, lesser=range(left)
    )
    return "\n\n".join("\n".join(line for row in zip(*cells) for line in _row(row, part, left)) for part in parts)


def _row(cells: Sequence[str], widths: Mapping[int, int], left: int) -> Iterator[str]:
    for pieces in itertools.zip_longest(*(width.wrap(cells[index], widths[index]) for index in widths), fillvalue=""):
        padded = [
            (str.ljust if index < left else str.rjust)(piece, widths[index]) for index, piece in zip(widths, pieces)
        ]
        yield (" " * width.GAP).join(padded).rstrip()


def first_rows(headings: list[str], rows: list[list[str]], total: int, left: int) -> str:
    """A table of the first rows of `total`, which says how many are left out."""
    more = f"\nAnd {total - len(rows):,} more, which --json lists." if total > len(rows) else ""
    return columns([headings, *rows], left) + more if rows else ""


def lines(sentences: Iterable[str]) -> str:
    return "\n".join(map(one_line, sentences))


def wrapped(sentence: str, indent: str = "") -> str:
    line = one_line(sentence)
    return textwrap.fill(
        line, width.at_most(WIDTH), initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def wrapped_lines(sentences: Iterable[str]) -> str:
    return "\n".join(map(wrapped, sentences))


def paragraphs(blocks: Iterable[str]) -> str:
    return "\n\n".join(each if isinstance(each, Verbatim) else width.fitted(each) for each in blocks if each) + "\n"


def launch(grid: list[int] | None, block: list[int] | None, registers: int | None) -> list[str]:
    return [*("×".join(map(str, sizes or ())) for sizes in (grid, block)), str(registers or "")]


def relative(path: str) -> str:
    try:
        short = os.path.relpath(path)
    except FileNotFoundError:  # the working folder has been deleted
        return path
    return path if short.startswith("..") else short


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([f"{fence}text", *map(one_line, text.strip("\n").split("\n")), fence])


def task_check(result: Result) -> str:
    """What a GPU MODE task's own check said, as a sentence. Empty if there was none."""
    check = result.task_check
    if check is None:
        return ""
    return (
        f"The task's own check {'passes' if check.passed else 'fails'}{f': {check.message}' if check.message else '.'}"
    )
