"""Lists the hosts that the user's ssh config names, to offer them as targets. `ssh -G` cannot list them."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shlex
from pathlib import Path

MOST_FILES = 200

_ENTRY = re.compile(r"^[ \t]*(host|include)[ \t=]+(.*)", re.IGNORECASE | re.MULTILINE)


def aliases() -> list[str]:
    """The host aliases in the ssh config, without wildcard patterns."""
    pending, found = [os.path.expanduser("~/.ssh/config")], []
    seen: set[str] = set()
    while pending and len(seen) < MOST_FILES:
        path = pending.pop(0)
        if path in seen:
            continue
        seen.add(path)
        with contextlib.suppress(OSError):
            for keyword, rest in _ENTRY.findall(Path(path).read_text("utf-8-sig", "replace")):
                words = _words(rest)
                if keyword.lower() == "host":
                    found += [word for word in words if not re.search(r"[*?!]", word)]
                else:
                    patterns = (os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(w)) for w in words)
                    pending += [each for pattern in patterns for each in sorted(glob.glob(pattern))]
    return list(dict.fromkeys(found))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return []
