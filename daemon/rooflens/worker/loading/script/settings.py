"""torch's switches that a script may have set around a `do_bench` call, and that its closure must run under."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

_INFERENCE = "inference"
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")
_cuda, _cudnn = torch.backends.cuda, torch.backends.cudnn
_ATTRIBUTES = (
    *((_cudnn, name) for name in ("allow_tf32", "enabled", "benchmark", "deterministic")),
    *((_cuda.matmul, f"allow_{name}_reduced_precision_reduction") for name in ("fp16", "bf16")),
    *((_cuda.matmul, name) for name in ("allow_fp16_accumulation", "fp32_precision")),
    (getattr(_cudnn, "conv", None), "fp32_precision"),
)
_Switch = tuple[Callable[[], Any], Callable[[Any], object]]
_BACKENDS: dict[str, _Switch] = {
    "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    **{f"{at} {each[1]}": (partial(getattr, *each), partial(setattr, *each)) for at, each in enumerate(_ATTRIBUTES)},
    **{name: (getattr(_cuda, f"{name}_sdp_enabled"), getattr(_cuda, f"enable_{name}_sdp")) for name in _ATTENTION},
}
_SWITCHES: dict[str, _Switch] = {
    "grad": (torch.is_grad_enabled, torch._C._set_grad_enabled),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    **_BACKENDS,
    **{
        f"autocast {kind} {name}": (partial(read, kind), partial(write, kind))
        for kind in ("cpu", "cuda")
        for name, read, write in (
            ("enabled", torch.is_autocast_enabled, torch.set_autocast_enabled),
            ("dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
        )
    },
}

Settings = dict[str, Any]


def current() -> Settings:
    settings: Settings = {_INFERENCE: torch.is_inference_mode_enabled()}
    for name, (read, _) in _SWITCHES.items():
        # A switch may be newer than this torch, or refuse once its successor has been used.
        with contextlib.suppress(AttributeError, AssertionError, RuntimeError):
            settings[name] = read()
    return settings


@contextlib.contextmanager
def applied(settings: Settings) -> Iterator[None]:
    """Afterwards every switch is as it was, even one that the code inside has set."""
    before = current()
    try:
        with torch.inference_mode() if settings[_INFERENCE] else contextlib.nullcontext():
            _write(_changes(settings))
            yield
    finally:
        _write(_changes(before))


def keep_backends(settings: Settings) -> None:
    """For the rest of the job, so that the roof is chosen for the precision that the closure runs in."""
    _write({name: value for name, value in _changes(settings).items() if name in _BACKENDS})


def under(settings: Settings, function: Callable[[], Any]) -> Callable[[], Any]:
    """For a function that is timed: only the switches that differ from the present ones are touched."""
    changes, before = _changes(settings), current()
    usual = {name: before[name] for name in changes}

    def call() -> Any:
        _write(changes)
        try:
            return function()
        finally:
            _write(usual)

    switched = call if changes else function
    return torch.inference_mode()(switched) if settings[_INFERENCE] else switched


def _changes(settings: Settings) -> Settings:
    return {
        name: settings[name] for name, now in current().items() if name in _SWITCHES and settings.get(name, now) != now
    }


def _write(changes: Settings) -> None:
    for name, value in changes.items():
        _SWITCHES[name][1](value)
