"""Which profilers this machine has."""

from __future__ import annotations

import platform
import re
import sys

from rooflens.worker.common.tools import PROFILERS, find_tool
from rooflens.worker.environment import packages
from rooflens.worker.machine.processor import command_output
from rooflens.worker.protocol import InstalledTools, Program

_VERSION = re.compile(r"(?im)(?:^\s*version:|\bversion)\s+(\d+(?:\.\d+)+)")


def installed_tools() -> InstalledTools:
    paths = {name: path for name in PROFILERS if (path := find_tool(name))}
    programs = [Program(name, path, _version(path)) for name, path in paths.items()]
    python = Program("python", sys.executable, platform.python_version())
    return InstalledTools(platform.node(), sys.platform, python, packages().get("torch"), programs)


def _version(path: str) -> str | None:
    """The tool's version, or None: rocprofv3 has no --version before ROCm 7."""
    found = _VERSION.search(command_output(path, "--version"))
    return found[1] if found else None
