"""Names of devices and architectures, reduced to what tells one from another."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping

_DECORATION = re.compile(r"\((?:r|tm)\)|[\W_]")
_VENDOR = re.compile(r"^(?:nvidia|geforce|tesla|amd|instinct|apple)+")
_FEATURE_SET = re.compile(r"^(sm_\d+)[af]$")


def name_key(name: str) -> str:
    """Normalises a name. Compare keys whole: "L4" is part of "L40S", and "RTX 4090" of "RTX 4090 D"."""
    return _VENDOR.sub("", _DECORATION.sub("", name.casefold()))


def plain_arch(arch: str | None) -> str | None:
    """The architecture without its feature suffix, as in "gfx942:sramecc+:xnack-" or "sm_90a"."""
    return _FEATURE_SET.sub(r"\1", (arch or "").partition(":")[0].strip().lower()) or None


def close_cards(text: str, card_by_key: Mapping[str, str]) -> list[str]:
    key = name_key(text)
    containing = [known for known in card_by_key if key and key in known]
    close = [*containing, *difflib.get_close_matches(key, card_by_key, 4, cutoff=0.7)]
    return list(dict.fromkeys(card_by_key[known] for known in close))[:4]
