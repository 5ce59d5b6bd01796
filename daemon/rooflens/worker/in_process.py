"""Checks or measures a live function in the caller's process, for `rooflens.check` and `rooflens.measure`."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from rooflens.worker import devices, environment
from rooflens.worker.caller_state import preserved
from rooflens.worker.failures import UsageError, describe_failure
from rooflens.worker.interpreter.watch import Watch, verdict_of
from rooflens.worker.loading import sweeps
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.loading.names import display_name, qualified_name
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.measurement import Measurement
from rooflens.worker.originals import Originals
from rooflens.worker.protocol import DECORATOR_OPTIONS, Case, Event, Failed, Measured, Stage, Verdict, Work

_NO_SCRATCH = os.devnull  # nothing is mirrored


def measure(function: Callable[..., Any], options: dict[str, Any]) -> tuple[Case, str, Measured | Failed]:
    """Returns the case, its file, and how it went."""
    (case, benchmark), *others = _cases("measure", function, options)
    if others:
        raise ValueError("rooflens.measure returns one result. Call it for each point, or sweep with rooflens.run.")
    code = getattr(inspect.unwrap(function), "__code__", None)
    case.line, path = (code.co_firstlineno, code.co_filename) if code else (0, "")
    try:
        with _measurement(benchmark, takes_lock=True) as measurement:
            measured = measurement.run()
        return case, path, replace(measured, environment=environment.describe(measured.device))
    except Exception as error:
        if verdict := verdict_of(error, _NO_SCRATCH, os.getcwd()):
            device = devices.open_device(torch.device("cpu")).describe()
            return case, path, Measured(device, [], verdict, None, Work(), [])
        return case, path, describe_failure(error, _NO_SCRATCH, os.getcwd())


def check(function: Callable[..., Any], options: dict[str, Any]) -> Verdict:
    """At every point of a sweep. A verdict of "unchecked" fails too: a test must not pass on nothing."""
    __tracebackhide__ = True
    for case, benchmark in _cases("check", function, options):
        point = ", ".join(f"{key}={value}" for key, value in case.params.items())
        subject = f"{case.name} at {point}" if point else case.name
        try:
            with _measurement(benchmark, takes_lock=False) as measurement:
                verdict = measurement.check().verdict
        except Exception as error:
            stray = verdict_of(error, _NO_SCRATCH, os.getcwd())
            cause = stray or describe_failure(error, _NO_SCRATCH, os.getcwd())
            state = "could not be checked" if stray and stray.correct is None else "failed"
            raise AssertionError(f"{subject} {state}. {cause.message}") from error
        if not verdict.correct:
            state = "is wrong" if verdict.correct is False else "could not be checked"
            raise AssertionError(f"{subject} {state}. {verdict.message}")
    return verdict


def _cases(caller: str, function: Callable[..., Any], options: dict[str, Any]) -> list[tuple[Case, Benchmark]]:
    if unknown := [name for name in options if name not in DECORATOR_OPTIONS]:
        raise TypeError(f"rooflens.{caller} has no keyword {unknown[0]}. It takes {', '.join(DECORATOR_OPTIONS)}.")
    if not callable(function):
        raise TypeError(f"rooflens.{caller} takes a function, not a {type(function).__name__}. Leave out the call.")
    name, sweep = display_name(function, options.pop("name", None)), options.pop("sweep", None)
    benchmark = Benchmark(function, **options)
    try:
        benchmark.validate()
        points = sweeps.points_of(sweeps.axes_of(sweep))
    except UsageError as mistake:
        raise ValueError(str(mistake)) from None
    return [
        (
            Case(name, qualified_name(function), 0, sweeps.to_params(point)),
            sweeps.at_point(benchmark, point),
        )
        for point in points
    ]


@contextlib.contextmanager
def _measurement(benchmark: Benchmark, takes_lock: bool) -> Iterator[Measurement]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(preserved())
        interpreter = stack.enter_context(contextlib.closing(Watch()))
        lock = stack.enter_context(contextlib.closing(_BorrowedLock(stack))) if takes_lock else None
        held = LockedDevice(None, lock)
        yield Measurement(benchmark, held, interpreter, Originals(held.device), lambda _: None)


def _report_wait(event: Event) -> None:
    if isinstance(event, Stage) and event.waiting:
        print(f"rooflens: {event.name}", file=sys.stderr)


class _BorrowedLock(DeviceLock):
    """Prepares each device in a way that `stack` undoes."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        super().__init__(_report_wait)
        self._stack = stack

    def move_to(self, device: devices.Device) -> None:
        self.take(device.lock_name, str(device.torch_device))
        self._stack.enter_context(device.borrowed())
