"""Output fits a narrow terminal, and keeps every figure whole."""

import collections
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.kernels import source
from rooflens.present import text, width
from rooflens.present.terminal.bench import report_text

FIGURE = re.compile(r"\d[\d.,]* (?:[µmn]?s)\b|\d[\d.,]*[%×]")
NAMES = st.text("ab_<:, ", min_size=1, max_size=90).map(lambda name: f"k{name}k")
FIGURES = st.floats(0, 1e6).map("{:,.1f} µs".format)


@given(st.integers(48, 130), st.integers(1, 3), st.integers(0, 12), st.data())
def test_a_table_fits_and_loses_nothing(room, names, figures, data):
    rows = [[f"h{n}" for n in range(names + figures)]]
    rows += data.draw(st.lists(st.tuples(*[NAMES] * names, *[FIGURES] * figures).map(list), min_size=1, max_size=3))
    usual = text.columns(rows, left=names)
    with width.limited_to(room):
        narrow = text.columns(rows, left=names)
    assert max(map(len, narrow.splitlines())) <= room
    assert sorted(FIGURE.findall(narrow)) == sorted(FIGURE.findall(usual))
    assert collections.Counter("".join(narrow.split())) >= collections.Counter("".join(usual.split()))
    assert narrow == usual or max(map(len, usual.splitlines())) > room


def test_sentences_wrap_but_paths_and_listings_do_not():
    path, listing = "/long" * 12, "add r1, r2 " * 8
    with width.limited_to(48):
        shown = text.paragraphs([f"The report of this run, which took 1,250.5 ms, is {path}", text.Verbatim(listing)])
    assert shown.splitlines() == ["The report of this run, which took 1,250.5 ms,", "  is", f"  {path}", "", listing]


@pytest.mark.parametrize("room", [80, 100])
def test_a_benchmarks_verdicts_stay_beside_its_time(bench, room):
    options = "args=lambda rows: (randn(rows),), ref=torch.neg, sweep={'rows': [64]}, warmup=0, iters=5"
    report = bench.report(source(f"@rooflens.benchmark({options})\ndef {'long_name_' * 6}(x): return x"))
    with width.limited_to(room):
        narrow = report_text(report)
    assert max(map(len, narrow.splitlines())) <= room
    assert set(FIGURE.findall(report_text(report).splitlines()[2])) <= set(FIGURE.findall(narrow))
    assert any({"kernel", "median", "roofline", "verdict"} <= set(line.split()) for line in narrow.splitlines())
