"""Keeps a long-lived process in a working folder that exists. In a deleted one, MKL aborts and relative paths fail."""

from __future__ import annotations

import os

try:
    _FIRST = os.getcwd()
except OSError:
    _FIRST = os.sep


def reenter() -> None:
    """Enters the folder that now has the path where the process started, or the root folder if there is none."""
    try:
        os.chdir(_FIRST)
    except OSError:
        os.chdir(os.sep)
