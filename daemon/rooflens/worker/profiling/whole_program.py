"""Runs torch.profiler around an unmodified Python program, from its import of torch to its exit."""

from __future__ import annotations

import atexit
import importlib
import os
import sys
from typing import Any

from rooflens.worker.loading.imports import when_imported

FOLDER_VARIABLE = "ROOFLENS_TRACE_INTO"
# Python imports a module of this name as it starts, whichever script or launcher started it.
SITE_CUSTOMIZE = """\
import sys
sys.path.insert(0, {home!r})
from rooflens.worker.profiling.whole_program import install
del sys.path[0]
install(__file__)
"""


def install(hook: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(hook)]
    if folder := os.environ.get(FOLDER_VARIABLE):
        when_imported("torch", lambda torch: _record(torch, folder))
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")  # the user's own
    except ImportError:
        sys.modules["sitecustomize"] = ours


def _record(torch: Any, folder: str) -> None:
    os.environ.pop(FOLDER_VARIABLE, None)  # so that its data loaders and compilers are not profiled too
    profiler, pid = torch.profiler.profile(record_shapes=True), os.getpid()
    profiler.start()

    def finish() -> None:
        if os.getpid() == pid:
            profiler.stop()
            profiler.export_chrome_trace(os.path.join(folder, f"{pid}.pt.trace.json"))

    atexit.register(finish)
