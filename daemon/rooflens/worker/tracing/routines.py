"""Finds which MKL and oneDNN routines each op calls on the CPU. Both libraries log that only to descriptor 1."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch

from rooflens.worker.dispatch_mode import DispatchMode, has_compiled
from rooflens.worker.protocol import OpRoutines, Routine
from rooflens.worker.tracing.capture import captured_output, flush

_MARK = "@@rooflens-op "
_MKL = re.compile(r"MKL_VERBOSE (?:FFT)?(\w*)\(.*\) ([\d.]+)(ns|us|ms|s) ")
_ONEDNN = re.compile(r"(?:onednn|dnnl)_verbose,(?:[^,]*,){0,3}?exec,cpu,(\w+),([^,]*),.*,([\d.e+-]+)$")
_FAMILIES = {r"::(add|badd)?b?mm$|linear": "GEMM|^matmul|^inner_product", "convolution": "convolution"}
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


def by_op(call: Callable[[], object], restore: Callable[[], None], profiled: Iterable[str]) -> list[OpRoutines]:
    """Lists each op's routines, in dispatch order. This leaves the process slower.

    `profiled` lists the ops that the profiler saw.
    """
    try:
        restore()
        called = _routines(_said_during(call))
        if not called or has_compiled():
            return _by_family(called, profiled)
        restore()
        with _Marks():
            lines = _said_during(call)
    except Exception:  # the trace is still valid without routines
        return []
    # Intercepting ops can change their code path, so keep only routines that the plain call also used.
    really = {routine.name for routine in called}
    parts = [part.split("\n") for part in "\n".join(["", *lines]).split(f"\n{_MARK}")[1:]]
    return [OpRoutines(op, [each for each in _routines(said) if each.name in really]) for op, *said in parts]


def _by_family(called: list[Routine], ops: Iterable[str]) -> list[OpRoutines]:
    """Assigns a routine to each family of ops that called only one. Compiled code cannot be watched op by op."""
    found = []
    for op in ops:
        for op_pattern, routine_pattern in _FAMILIES.items():
            fitting = [each for each in called if re.search(routine_pattern, each.name)]
            if re.search(op_pattern, op) and len(fitting) == 1:
                found.append(OpRoutines(op, [replace(fitting[0], calls=1)]))
    return found


def _routines(lines: Iterable[str]) -> list[Routine]:
    """Parses the routines from the libraries' log, longest-running first."""
    found: dict[tuple[str, str], list[float]] = {}
    for line in lines:
        if mkl := _MKL.search(line):
            found.setdefault(("MKL", mkl[1] or "FFT"), []).append(float(mkl[2]) * _MICROSECONDS[mkl[3]])
        elif onednn := _ONEDNN.search(line):
            found.setdefault(("oneDNN", f"{onednn[1]} {onednn[2]}"), []).append(float(onednn[3]) * 1e3)
    ranked = sorted(found, key=lambda key: (key[1].startswith("reorder"), -sum(found[key])))
    return [Routine(library, name, len(found[library, name])) for library, name in ranked]


class _Marks(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        flush()
        os.write(1, f"\n{_MARK}{func._schema.name}\n".encode())
        return func(*args, **(kwargs or {}))


def _said_during(call: Callable[[], object]) -> list[str]:
    backends: list[Any] = [torch.backends.mkl, torch.backends.mkldnn]
    with captured_output() as lines, contextlib.ExitStack() as verbose:
        for backend in backends:
            if backend.is_available():
                with contextlib.suppress(AssertionError):
                    verbose.enter_context(backend.verbose(backend.VERBOSE_ON))
        call()
    return lines
