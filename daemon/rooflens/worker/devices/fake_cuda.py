"""Lets code that was written for a GPU run as far as its launches, on a machine with none.

Its tensors say that they are on the GPU and live in the host's memory. This serves only to learn what a
launch would compile: nothing is timed or checked here. It changes torch for the rest of the process.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode


class NeedsGpu(Exception):
    pass


class FakeCuda(TorchFunctionMode):
    def __init__(self, arch: str, units: int | None) -> None:
        """`units` are the SMs or CUs, where a card was named."""
        super().__init__()
        self.device = torch.device("cuda", 0)
        self.arch = arch
        self.capability = int(arch[3:].rstrip("af")) if arch.startswith("sm_") else None
        self._answer_for_the_card(units)
        self._keep_work_on_the_host()
        # torch sets a mode aside while it handles a call, and all of backward is one call.
        backward: Any = torch.autograd.function.BackwardCFunction
        for name in {"apply", "apply_boxed"} & vars(backward).keys():
            setattr(backward, name, self._within(getattr(backward, name)))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        descriptor = getattr(func, "__self__", None)
        if descriptor is torch.Tensor.is_cuda or descriptor is torch.Tensor.is_cpu:
            return descriptor is torch.Tensor.is_cuda
        if descriptor is torch.Tensor.device:
            return self.device
        if func is torch.Tensor.get_device:
            return 0
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.device:
            return func(*args, **(kwargs or {}))
        moved = dict(kwargs or {})
        if isinstance(moved.get("device"), int) or _names_gpu(moved.get("device")):
            moved["device"] = "cpu"
        return func(*("cpu" if _names_gpu(given) else given for given in args), **moved)

    def _answer_for_the_card(self, units: int | None) -> None:
        card = _Known(multi_processor_count=units) if units else _Known()
        if self.capability:
            card.major, card.minor = divmod(self.capability, 10)
        stream = _Known(cuda_stream=0, synchronize=_giving(None), wait_stream=_giving(None))
        vars(torch.cuda).update(
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
            get_device_properties=lambda *_: card,
            get_device_capability=lambda *_: (card.major, card.minor),
            is_bf16_supported=lambda *_, **__: (self.capability or 80) >= 80,
            device=type("device", (contextlib.nullcontext,), {}),
            stream=_giving(contextlib.nullcontext()),
            Stream=type("Stream", (torch.cuda.Stream,), {"__new__": _giving(stream)}),
            current_stream=_giving(stream),
            **{name: _giving(None) for name in ("set_device", "synchronize", "manual_seed_all", "empty_cache")},
            _lazy_init=_refuse,
        )
        vars(torch.cuda.nvtx).update({name: _giving(None) for name in ("range_push", "range_pop", "mark")})

    def _keep_work_on_the_host(self) -> None:
        # A default device would be put in after this mode has seen the call.
        default_device: Any = importlib.import_module("torch.utils._device").DeviceContext
        default_device.__torch_function__ = lambda _self, func, _types, args=(), kwargs=None: func(
            *args, **kwargs or {}
        )
        autocast: Any = torch.autocast
        begin = autocast.__init__

        def begin_on_host(context: Any, device_type: str, dtype: Any = None, *more: Any, **named: Any) -> None:
            usual = torch.float16 if device_type == "cuda" else None
            begin(context, "cpu", dtype or usual, *more, **named)

        autocast.__init__ = begin_on_host

    def _within(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def within(*args: Any) -> Any:
            with self:
                return function(*args)

        return within


class _Known:
    """Has what is known, and refuses the rest."""

    major: int
    minor: int

    def __init__(self, **facts: object) -> None:
        vars(self).update(facts)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "multi_processor_count":
            raise NeedsGpu("This asks for the number of SMs. Name a card, such as H100, in place of the architecture.")
        _refuse()


class TritonDriver(_Known):
    """As much of a driver as compiling asks for."""

    def __init__(self, gpu: FakeCuda) -> None:
        self._gpu = gpu

    def get_current_target(self) -> Any:
        target, arch = importlib.import_module("triton.backends.compiler").GPUTarget, self._gpu.arch
        if self._gpu.capability:
            return target("cuda", self._gpu.capability, 32)
        return target("hip", arch, 64 if arch.startswith("gfx9") else 32)

    def get_active_torch_device(self) -> torch.device:
        return self._gpu.device

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _device: int | None = None) -> int:
        return 0

    def get_benchmarker(self) -> None:
        """Triton 3.2 and 3.3 ask for it as each autotuner is made."""


def _names_gpu(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"


def _giving(answer: object) -> Callable[..., object]:
    """A new function each time: torch._dynamo will not import if two of torch's functions are one object."""
    return lambda *_, **__: answer


def _refuse() -> NoReturn:
    raise NeedsGpu("This asks about the card itself, which an architecture cannot answer. Benchmark it on a GPU.")
