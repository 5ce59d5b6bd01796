from hypothesis import given
from hypothesis import strategies as st

from rooflens.analysis.sizes import smaller_sizes


@given(st.dictionaries(st.sampled_from(["n", "batch", "head_dim"]), st.integers(1, 1 << 40)), st.floats(2, 1e12))
def test_suggested_sizes_are_smaller_powers_of_two(sizes, excess):
    smaller = smaller_sizes(sizes, excess)
    assert all(1 <= size < sizes[name] and size.bit_count() == 1 for name, size in smaller.items())
    assert all(name in smaller for name, size in sizes.items() if size > 128)


def test_batches_shrink_before_a_head_dimension():
    assert smaller_sizes({"length": 1024, "batch": 32, "head_dim": 64}, 256) == {"length": 128, "batch": 1}
