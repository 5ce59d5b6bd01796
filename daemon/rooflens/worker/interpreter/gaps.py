"""Makes Triton's interpreter do what a GPU does."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from rooflens.worker.failures import NeedsGpu
from rooflens.worker.interpreter import versions
from rooflens.worker.interpreter.errors import cannot_interpret
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.patches import Patches


def close(interpreter: Any, patches: Patches, note: Callable[[str], None]) -> None:
    """`interpreter` is the module triton.runtime.interpreter. `note` adds a remark to the result.

    Triton may be only half imported, so nothing here reads triton.language before a launch.
    """
    obstacle = versions.find_obstacle(interpreter)
    if obstacle:
        patches.replace(interpreter.GridExecutor, "__call__", lambda *_, **__: _refuse(obstacle))
        return

    # These need NumPy and Triton, which the worker must start without.
    from rooflens.worker.interpreter import language, launching, memory, operations, warmup

    shared_language = language.Language()
    note_nominal_figures = functools.cache(lambda: note(warmup.NOTE))

    def warm_up(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return warmup.NominalKernel(kernel, args, kwargs, note_nominal_figures)

    def run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return (warm_up if kwargs.get("warmup") else original)(*args, **kwargs)

    def execute(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Before Triton 3.6, `run` is no method, and passes this flag on.
        if kwargs.get("warmup"):
            return warm_up(interpreter.InterpretedFunction(executor.fn), *args, **kwargs)
        return launching.launch(shared_language, executor, args, kwargs)

    operations.correct_arithmetic(patches)
    memory.correct_accesses(patches)
    patches.replace(interpreter.GridExecutor, "__call__", execute)
    patches.replace(interpreter.InterpretedFunction, "rewrite", lambda kernel: kernel.fn)  # `Language` rewrites it
    patches.replace(interpreter.InterpretedFunction, "warmup", warm_up)
    if "run" in vars(interpreter.InterpretedFunction):
        patches.around(interpreter.InterpretedFunction, "run", run)
    patches.callback(when_imported("triton.experimental.gluon._runtime", functools.partial(_guard_gluon, patches)))


def _refuse(message: str) -> NoReturn:
    raise NeedsGpu(message)


def _guard_gluon(patches: Patches, runtime: Any) -> None:
    """Gluon kernels ignore TRITON_INTERPRET, and would ask for a driver."""

    def refuse_if_interpreting(*_: Any, **__: Any) -> None:
        if sys.modules["triton.knobs"].runtime.interpret:
            raise cannot_interpret("Gluon")

    patches.before(runtime.GluonJITFunction, "run", refuse_if_interpreting)
