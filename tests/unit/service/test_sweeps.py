"""Reading `--sweep`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooflens.errors import CannotRun
from rooflens.service.sweeps import parse_sweeps


@given(st.lists(st.tuples(st.integers(1, 4096), st.sampled_from(["", "k", "K", "M", "Gi"])), min_size=1))
def test_sizes_are_powers_of_1024(sizes):
    scale = {"": 1, "k": 2**10, "K": 2**10, "M": 2**20, "Gi": 2**30}
    option = "n = " + ", ".join(f"{count}{unit}" for count, unit in sizes)
    assert parse_sweeps([option]) == {"n": [count * scale[unit] for count, unit in sizes]}


@pytest.mark.parametrize("option", ["n=", "=1", "n=1,,2", "n=1,000", "n=1;2", "n=1,m=2", "n=0.001K"])
def test_ambiguous_sweeps_are_refused(option):
    with pytest.raises(CannotRun):
        parse_sweeps([option])
