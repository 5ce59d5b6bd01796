"""Where this machine's interpreter finds a package: an editable install may lead into the project."""

from __future__ import annotations

import json
import subprocess
import time

PATIENCE_SECONDS = 20.0
TRUSTED_SECONDS = 60.0

# For a top-level name this imports nothing.
_PROGRAM = """\
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json, os
def holder(name):
    spec = importlib.util.find_spec(name)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return os.path.dirname(os.path.realpath(place)) if place else None
print(json.dumps({name: holder(name) for name in sys.argv[1:]}))
"""

_known: dict[tuple[str, str], tuple[float, str | None]] = {}


def holders(python: str, names: set[str]) -> dict[str, str | None]:
    """The folder that each is imported from. None where it is not installed."""
    now = time.monotonic()
    if due := [name for name in names if _known.get((python, name), (now, None))[0] <= now]:
        try:
            done = subprocess.run(
                [python, "-c", _PROGRAM, *due], stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_SECONDS
            )
            found = json.loads(done.stdout.splitlines()[-1])
        except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
            found = {}
        _known.update({(python, name): (now + TRUSTED_SECONDS, found.get(name)) for name in due})
    return {name: _known[python, name][1] for name in names}
