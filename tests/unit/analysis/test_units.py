"""Figures with their units."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooflens.analysis import units


@given(st.floats(1e-3, 1e9))
def test_a_duration_reads_back_to_three_digits(microseconds):
    number, unit = units.duration(microseconds).split()
    scale = {"ns": 1e-3, "µs": 1, "ms": 1e3, "s": 1e6}[unit]
    assert float(number.replace(",", "")) * scale == pytest.approx(microseconds, rel=0.0051)
