"""Which sizes to ask for, where a case is too large to check without a GPU."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

LEAST_LENGTH = 128  # kernels often need a whole block
_KEPT = re.compile(r"dim|group|^[dk]$", re.IGNORECASE)  # a small one of these is seldom free to change


def smaller_sizes(sizes: Mapping[str, int], excess: float) -> dict[str, int]:
    """Those to change. The time may depend on any one, so each long one shrinks by the whole excess."""
    smaller = {
        name: max(_power_of_two(size / excess), LEAST_LENGTH) for name, size in sizes.items() if size > LEAST_LENGTH
    }
    excess /= max((sizes[name] / size for name, size in smaller.items()), default=1)
    if len(smaller) < 2:  # two long ones have already multiplied the saving
        for name, size in sorted(sizes.items(), key=lambda item: -item[1]):
            if excess > 1 and 1 < size <= LEAST_LENGTH and not _KEPT.search(name):
                smaller[name] = _power_of_two(size / excess)
                excess /= size / smaller[name]
    return smaller


def _power_of_two(most: float) -> int:
    return 1 << max(math.floor(math.log2(most)), 0)
