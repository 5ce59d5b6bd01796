"""Mark a kernel for Rooflens, or check and time one from Python. Importing this imports nothing else."""

from __future__ import annotations

__version__ = "0.1.0"
__all__ = ["benchmark", "check", "device", "measure", "run"]

TYPE_CHECKING = False  # `typing` alone takes longer to import than all of this module
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from os import PathLike
    from typing import Any, Literal, TypeVar

    import torch

    from rooflens.api import PrintableReport, PrintableResult
    from rooflens.worker.protocol import Verdict

    _Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

# Set by the worker, for the length of one job.
_register: Callable[[dict[str, Any]], Callable[[Any], None]] | None = None
_job_device: torch.device | None = None


def benchmark(
    name: str | None = None,
    *,
    args: Callable[..., Any],
    ref: Callable[..., Any] | None = None,
    bytes_per_call: int | Callable[..., int] | None = None,
    flops_per_call: int | Callable[..., int] | None = None,
    peak_tflops: float | None = None,
    warmup: int | None = None,
    iters: int | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    cache: Literal["cold", "warm"] | None = None,
    assume: Sequence[str] | None = None,
) -> Callable[[_Kernel], _Kernel]:
    """Offer a function for benchmarking, and return it unchanged.

    Args:
        name: The name in results. Defaults to the function's.
        args: A factory that returns the argument tuple.
        ref: A trusted implementation with the same arguments, to check and time against.
        bytes_per_call: Bytes one call must move: an integer, or a function of the arguments.
        flops_per_call: Floating-point operations in one call, likewise. Both are counted if omitted.
        peak_tflops: A compute roof to use in place of the datasheet's or the measured one.
        warmup: Untimed calls before sampling. By default, until the time settles.
        iters: Timed calls. By default, until the median is tight or the budget ends.
        sweep: Values for keywords of `args`. Every combination runs.
        rtol: Relative tolerance, in place of the one derived from the reference's own error.
        atol: Absolute tolerance, likewise.
        cache: "cold" flushes the cache before each call (the GPU default); "warm" does not.
        assume: Kinds of hazard that do not apply, such as ["layout"].
    """
    options = dict(locals())
    register = _register(options) if _register else None

    def decorate(function: _Kernel) -> _Kernel:
        if register:
            register(function)
        return function

    return decorate


def device() -> torch.device:
    """The device chosen for the running job; outside a job, the best one present."""
    if _job_device is not None:
        return _job_device
    from rooflens.worker.devices import choose

    return choose(None)


def run(*paths: str | PathLike[str], **flags: Any) -> PrintableReport:
    """Run `rooflens bench` on files, folders or `FILE::NAME`, with its flags as keywords.

    The report has `results`, `exit_status` and `to_json()`. If the command could not run, `error` says why.
    """
    _require_own_process("run")
    from rooflens import api

    return api.run(paths, flags)


def measure(
    function: Callable[..., Any], *, args: Callable[..., Any], ref: Callable[..., Any] | None = None, **options: Any
) -> PrintableResult:
    """Check, time and count a function in this process. It takes the decorator's arguments, and stores nothing."""
    _require_own_process("measure")
    from rooflens import api

    return api.measure(function, {"args": args, "ref": ref, **options})


def check(
    function: Callable[..., Any], *, args: Callable[..., Any], ref: Callable[..., Any], **options: Any
) -> Verdict:
    """Raise AssertionError unless the function agrees with `ref`. It takes the decorator's arguments."""
    __tracebackhide__ = True
    from rooflens.worker import in_process

    return in_process.check(function, {"args": args, "ref": ref, **options})


def _require_own_process(name: str) -> None:
    """A job holds its device's lock, so a measurement inside one would wait for ever."""
    import os

    if _job_device is not None or "ROOFLENS_JOB" in os.environ:
        raise RuntimeError(
            f"rooflens.{name} was called by code that Rooflens itself is running. "
            'Move the call under `if __name__ == "__main__":`, and run that file with Python.'
        )
