"""GPU MODE's loader: a submission's `custom_kernel` is the kernel, and its task's `ref_kernel` the reference."""

from __future__ import annotations

import importlib
import json
import re
import sys
import types
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from rooflens.worker.common.source_text import decode_source
from rooflens.worker.devices import Device
from rooflens.worker.failures import UsageError, printable, summarize
from rooflens.worker.judge.causes import differs_in_form
from rooflens.worker.judge.diagnosis import SMALL_ERROR
from rooflens.worker.loading import on_host, sweeps
from rooflens.worker.loading.benchmark import Benchmark, LoadedCase
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import (
    SUBMISSION_FUNCTION,
    SUITE,
    TESTS,
    Case,
    CaseSelector,
    Scalar,
    Task,
    TaskCheck,
    Verdict,
)

LONGEST_MESSAGE = 400

_Point = dict[str, Any]

_NARROW_TYPES = re.compile(r"(float|fp|bf|tf)(8|16)|tf32|half|autocast|matmul_precision|tl\.dot\(", re.IGNORECASE)
_NOT_TIMED = "Checked, not timed: it is one of the task's tests."
_NO_REFERENCE = "The task's reference.py has no ref_kernel, so only the task's own check applies."
_OTHER_ANSWERS = (
    "the task's own check passes, and does not use ref_kernel: it may accept other answers, as for a factorisation."
)
_HOW_TO_COUNT = "Counts come from the torch ops of the task's ref_kernel."


def load(selector: CaseSelector, workspace: Workspace) -> list[LoadedCase]:
    task = selector.task
    assert task
    workspace.reads.source(task.path)  # it is part of the version
    workspace.import_as(task.modules)
    kernel = vars(workspace.import_file(selector.path, alias=task.submission)).get(SUBMISSION_FUNCTION)
    if kernel is None:
        return []
    reference = importlib.import_module("reference")
    if not callable(getattr(reference, "generate_input", None)):
        raise UsageError(
            "The task's reference.py has no generate_input, so there are no inputs to give the submission."
        )
    text = decode_source(workspace.reads.source(selector.path))
    return [
        LoadedCase(_case(point, selector, task), partial(_build, kernel, reference, text, point))
        for point in _points(task, selector.sweep)
    ]


def _points(task: Task, sweep: Mapping[str, list[Scalar]]) -> list[_Point]:
    """A sweep selects the points that have its values. If there are none, its values replace theirs."""
    declared = [{SUITE: suite, **keywords} for suite, listed in task.suites.items() for keywords in listed]
    if unknown := [each for each in sweep.get(SUITE, ()) if not task.suites.get(str(each))]:
        raise UsageError(f"The task has no {unknown[0]}. --sweep {SUITE} takes {' or '.join(task.suites)}.")
    points: dict[str, _Point] = {}
    for wanted in sweeps.points_of({key: sweep[key] for key in sweep if any(key in each for each in declared)}):
        in_suite = [each for each in declared if wanted.get(SUITE, each[SUITE]) == each[SUITE]]
        for suite in task.suites:
            own = [each for each in in_suite if each[SUITE] == suite]
            matching = [each for each in own if wanted.items() <= _params(each).items()]
            replaced = ({**each, **_as_declared(wanted, each)} for each in reversed(own))
            distinct = list({json.dumps({**each, "seed": 0}): each for each in replaced}.values())
            points.update({json.dumps(each): each for each in matching or distinct[::-1]})
    return sorted(points.values(), key=lambda point: point[SUITE] != TESTS)


def _params(point: _Point) -> dict[str, Scalar]:
    return sweeps.to_params({key: tuple(value) if isinstance(value, list) else value for key, value in point.items()})


def _as_declared(wanted: _Point, point: _Point) -> _Point:
    given = {
        key: sweeps.from_scalar(value) if isinstance(point.get(key), list) else value for key, value in wanted.items()
    }
    return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


def _case(point: _Point, selector: CaseSelector, task: Task) -> Case:
    case = Case(SUBMISSION_FUNCTION, SUBMISSION_FUNCTION, (selector.lines or [1])[0], _params(point), problem=task.path)
    case.has_reference, case.is_test, case.how_to_count = True, point[SUITE] == TESTS, _HOW_TO_COUNT
    case.sizes, case.series = sweeps.sizes_of(point), sweeps.series_of(point)
    return case


def _build(kernel: Any, reference: types.ModuleType, text: str, point: _Point, device: Device) -> Benchmark:
    keywords = {key: value for key, value in point.items() if key != SUITE}

    def make_arguments() -> tuple[Any]:
        # A task's generator seeds itself, so each set of inputs moves its seed on. The first has the task's own.
        seed = {"seed": keywords["seed"] + torch.initial_seed()} if type(keywords.get("seed")) is int else {}
        return (reference.generate_input(**{**keywords, **seed}),)

    benchmark = Benchmark(kernel, make_arguments, getattr(reference, "ref_kernel", None), no_reference=_NO_REFERENCE)
    if benchmark.ref:
        benchmark.judged_function, benchmark.judged_ref = _in_the_kernels_precision(kernel, benchmark.ref)
    benchmark.not_timed = _NOT_TIMED if point[SUITE] == TESTS else None
    if hasattr(reference, "check_implementation"):
        check = _OwnCheck(kernel, reference, keywords, device, text)
        benchmark.task_check, benchmark.doubt = check.run, check.doubt
    return benchmark


def _in_the_kernels_precision(kernel: Any, ref: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Some references answer in float64 to be exact, and their tasks do not ask that of a submission."""
    dtype = torch.float64

    def call_kernel(data: Any) -> Any:
        nonlocal dtype
        result = kernel(data)
        dtype = result.dtype if isinstance(result, torch.Tensor) and result.is_floating_point() else torch.float64
        return result

    def call_reference(data: Any) -> Any:
        result = ref(data)
        return result.to(dtype) if isinstance(result, torch.Tensor) and result.dtype == torch.float64 else result

    return call_kernel, call_reference


class _OwnCheck:
    """Runs check_implementation as the task's harness does."""

    def __init__(self, kernel: Any, reference: types.ModuleType, keywords: _Point, device: Device, text: str) -> None:
        """`text` is the submission's source."""
        self._kernel = kernel
        self._names_narrow_type = _NARROW_TYPES.search(text) is not None
        self._reference = reference
        self._keywords = keywords
        self._device = device
        self._passed = False
        self._used_reference = False

    def run(self) -> TaskCheck:
        data = self._reference.generate_input(**self._keywords)
        output = self._kernel(tree_map(lambda each: each.clone() if isinstance(each, torch.Tensor) else each, data))
        self._device.synchronize()
        try:
            answer = self._watched(data, output)
        except Exception as error:
            if on_host.missing_feature(error):
                raise
            answer = False, f"It raised {summarize(error)}"
        # Older tasks return only a message, which is empty if all is well.
        passed, message = answer if isinstance(answer, tuple) else (answer is True or answer in ("", None, []), answer)
        self._passed = bool(passed)
        said = "" if isinstance(message, bool) else " ".join(str(message or "").split())
        return TaskCheck(self._passed, printable(said[:LONGEST_MESSAGE]) or None)

    def doubt(self, verdict: Verdict, _written: Collection[str]) -> str | None:
        if not self._passed:
            return None
        if not self._used_reference:
            return _OTHER_ANSWERS
        found, is_rounding, _ = f"{verdict.message}".partition(SMALL_ERROR)
        if (
            is_rounding and self._names_narrow_type
        ):  # the task sets the precision, and a submission has no rtol of its own
            return f"only by the rounding of a narrower type, which the task's own check accepts. {found.strip()}"
        return f"the task's own check accepts that. {verdict.message}" if differs_in_form(verdict) else None

    def _watched(self, data: Any, output: Any) -> Any:
        def on_event(frame: types.FrameType, _event: str, _argument: Any) -> None:
            self._used_reference |= frame.f_code.co_name == "ref_kernel"

        sys.setprofile(on_event)
        try:
            return self._reference.check_implementation(data, output)
        finally:
            sys.setprofile(None)
