"""Compiles Triton kernels ahead of time, with no GPU.

Triton compiles a kernel for the types and constants of a launch. So each kernel is called once, on CPU tensors, and
every launch is compiled but not run.
"""

from __future__ import annotations

import importlib
import inspect
import os
import re
from dataclasses import replace
from typing import Any

import torch

import rooflens
from rooflens.worker.compiling.triton_kernels import LaunchRecorder
from rooflens.worker.devices import open_device
from rooflens.worker.devices.fake_card import FakeCard
from rooflens.worker.devices.fake_cuda import FakeCuda
from rooflens.worker.failures import SetupError, describe_failure
from rooflens.worker.inputs import bind, make_arguments
from rooflens.worker.loading import cases
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import LAST_POINT, Compiled, CompileTritonJob, Emit, Failed, Location, Stage

MOST_CONFIGS = 64  # of one autotuner


def run(request: CompileTritonJob, scratch: str, emit: Emit) -> Compiled:
    os.environ["TRITON_INTERPRET"] = "0"
    try:
        triton: Any = importlib.import_module("triton")
    except ImportError as error:
        raise SetupError("This interpreter has no Triton. Run `pip install triton`: it needs no GPU.") from error
    workspace = Workspace(request.tree, request.selector.path, scratch, emit)
    launches = LaunchRecorder(workspace.mirror.editor_path)
    failures: list[Failed] = []

    def fail(error: BaseException) -> None:
        failure = _describe(error, scratch, request.tree.root, compiler.failed_in, workspace)
        if failure not in failures:
            failures.append(failure)

    compiler = _Compiler(triton, launches, emit)
    card = FakeCard(request.arch, request.units)
    with FakeCuda(card):
        triton.runtime.driver.set_active(card.triton_driver())
        rooflens._job_device = card.device
        emit(Stage("loading"))
        try:
            loaded = cases.load(replace(request.selector, index=LAST_POINT), workspace)
        except (Exception, SystemExit) as error:
            loaded = []
            fail(error)
        for build in filter(None, (each.build for each in loaded)):
            try:
                benchmark = build(open_device(torch.device("cpu")))  # where the tensors really are
                bind(benchmark.function, make_arguments(benchmark.args, 0, benchmark.function))()
            except Exception as error:
                fail(error)
    workspace.reads.report()
    return Compiled(launches.resources(), f"Triton {triton.__version__}", failures, compiler.notes)


class _Compiler:
    """Turns every launch into a compilation."""

    def __init__(self, triton: Any, launches: LaunchRecorder, emit: Emit) -> None:
        self.failed_in: Any = None
        self.notes: list[str] = []
        self._tuning = False
        jit, autotuner = triton.runtime.jit.JITFunction, triton.runtime.autotuner.Autotuner
        launch = jit.run

        def compile_only(function: Any, *args: Any, **kwargs: Any) -> Any:
            emit(Stage(f"compiling {function.__name__}"))
            self.failed_in = function
            compiled = launch(function, *args, **{**kwargs, "warmup": True})
            self.failed_in = None
            launches.add(function, compiled, args, kwargs).autotune = "candidate" if self._tuning else None
            return compiled

        jit.run = compile_only
        autotuner.run = lambda tuner, *args, **kwargs: self._compile_candidates(tuner, args, kwargs)

    def _compile_candidates(self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Compiles the autotuner's configurations without choosing one, which would need a GPU."""
        tuner.nargs = dict(zip(tuner.arg_names, args))
        configs, name = list(tuner.prune_configs(kwargs)), tuner.base_fn.__name__
        if len(configs) > MOST_CONFIGS:
            self.notes.append(f"Only the first {MOST_CONFIGS} of {name}'s {len(configs)} configurations were compiled.")
        compiled, errors = None, []
        self._tuning = len(configs) > 1
        for config in configs[:MOST_CONFIGS]:
            try:
                if config.pre_hook:
                    config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
                compiled = tuner.fn.run(*args, **kwargs, **config.all_kwargs())
                tuner.best_config = config
            except Exception as error:
                errors.append(error)
        self._tuning = False
        if compiled is None and errors:
            raise errors[0]
        if errors:
            self.notes.append(f"{len(errors)} of {name}'s configurations did not compile.")
        self.failed_in = None
        return compiled


def _describe(error: BaseException, scratch: str, root: str, function: Any, workspace: Workspace) -> Failed:
    failure = describe_failure(error, scratch, root)
    if re.search("from the 'CPU' backend|ATen_cuda", failure.message):
        cause = failure.message.partition(". ")[0]
        failure.message = f"{cause}. That exists only on a GPU: launch the kernel without it, or benchmark it on one."
    node, source = getattr(error, "node", None), getattr(error, "src", None)
    if function is None or node is None or not source:
        return failure
    # Triton's message is an excerpt of the source, with lines counted from `def`.
    while error.__cause__ is not None:
        error = error.__cause__
    reason = " ".join(str(getattr(error, "error_message", None) or error).split())
    code = function.fn.__code__
    lines = inspect.getsourcelines(function.fn)[0]
    header = next((index for index, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    place = Location(workspace.mirror.editor_path(code.co_filename), code.co_firstlineno + header + node.lineno - 1)
    frames = [*failure.frames, place]
    return Failed(f"Triton cannot compile {code.co_name}: {reason}", frames, failure.traceback)
