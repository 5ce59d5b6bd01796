"""Bootstraps the worker: a short program reads the worker's source from standard input. Nothing is installed."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path

STEP = "@@rooflens-step "  # the prefix of a line that reports start-up progress
SOURCE = "source"  # the step at which the program waits for the worker's source

# The working folder is removed from sys.path first, or a user's json.py would run before any click. No request is sent
# until the worker has answered, so the buffered read cannot swallow one. The alarm frees an allocation that was granted
# after the link had gone silent.
_PROGRAM = f"""\
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 9):
    sys.exit("It is Python %d.%d, and kernels need 3.9 or later." % sys.version_info[:2])
import json, os, shutil, signal, tempfile
signal.alarm(60)
os.write(1, b"\\n{STEP}{SOURCE}\\n")
files, home = json.loads(sys.stdin.buffer.readline() or sys.exit()), ""
try:
    home = tempfile.mkdtemp(prefix="rooflens-worker-")
    for name, text in files.items():
        path = os.path.join(home, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(text.encode())
except OSError as error:
    shutil.rmtree(home, ignore_errors=True)
    sys.exit("Its temporary folder cannot take the worker (%s). Free some space there, or set TMPDIR." % error.strerror)
sys.path.insert(0, home)
from rooflens.worker.supervisor.main import main
main(home)
"""


def command(python: str) -> list[str]:
    return [python, "-c", _PROGRAM]


def one_line() -> str:
    """The program with no newline or backslash, which csh and fish would not pass on as they are."""
    return f'exec(bytes.fromhex("{_PROGRAM.encode().hex()}"))'


@cache
def payload() -> bytes:
    package = Path(__file__).parent.parent
    paths = [package / "__init__.py", *sorted((package / "worker").rglob("*.py"))]
    files = {path.relative_to(package.parent).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    return json.dumps(files).encode() + b"\n"
