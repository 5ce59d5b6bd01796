"""Lets code that was written for a GPU run on a machine with none.

Inside the mode, tensors say that they are on the GPU, and live in the host's memory. Creating it changes torch for the
rest of the process.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rooflens.worker.devices.fake_card import FakeCard
from rooflens.worker.dispatch_mode import backward_methods

_STAYS_PUT = (torch.Tensor.cuda, torch.Tensor.pin_memory, torch.Tensor.record_stream)


class FakeCuda(TorchFunctionMode):
    def __init__(self, card: FakeCard) -> None:
        super().__init__()
        self.card = card
        self.redirections = 0  # calls that would have gone otherwise outside the mode
        self.uncompiled_calls = 0
        card.answer_for_torch()
        _keep_work_on_the_host()
        for owner, name in backward_methods():
            setattr(owner, name, self.within(getattr(owner, name)))

    @property
    def was_used(self) -> bool:
        return bool(self.redirections or self.card.questions)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, descriptor = kwargs or {}, getattr(func, "__self__", None)
        if descriptor is torch.Tensor.is_cuda or descriptor is torch.Tensor.is_cpu:
            return self._redirected(descriptor is torch.Tensor.is_cuda)
        if descriptor is torch.Tensor.device:
            return self._redirected(self.card.device)
        if func is torch.Tensor.get_device:
            return self._redirected(0)
        if any(func is each for each in _STAYS_PUT):
            return self._redirected(args[0])
        if func is torch.device:
            return func(*args, **kwargs)
        if type(kwargs.get("device")) is int or _names_gpu(kwargs.get("device")):
            kwargs = self._redirected({**kwargs, "device": "cpu"})
        if kwargs.get("pin_memory"):
            kwargs = self._redirected({**kwargs, "pin_memory": False})
        if func is torch.Tensor.to and len(args) > 1 and type(args[1]) is int:
            args = (args[0], "cuda", *args[2:])
        if any(map(_names_gpu, args)):
            args = self._redirected(["cpu" if _names_gpu(given) else given for given in args])
        return func(*args, **kwargs)

    def within(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    def within_if_needed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For a function that is timed. The mode slows every torch call, so it is left if a call did not need it."""
        is_needed: bool | None = None

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal is_needed
            if is_needed is False:
                return function(*args, **kwargs)
            before = self.redirections
            with self:
                result = function(*args, **kwargs)
            is_needed = is_needed or self.redirections > before
            return result

        with contextlib.suppress(TypeError, ValueError):  # arguments are named after its parameters
            vars(call)["__signature__"] = inspect.signature(getattr(function, "forward", function))
        return call

    def skip_compilation(self) -> None:
        """torch.compile would generate GPU code, so what it is given runs as written."""

        def count() -> None:
            self.uncompiled_calls += 1

        def compile(model: Any = None, **_: Any) -> Any:
            if model is None:
                return compile
            if isinstance(model, torch.nn.Module):
                return _Uncompiled(model, count)

            @functools.wraps(model)
            def uncompiled(*args: Any, **kwargs: Any) -> Any:
                count()
                return model(*args, **kwargs)

            return uncompiled

        vars(torch)["compile"] = compile

    def _redirected(self, answer: Any) -> Any:
        self.redirections += 1
        return answer


class _Uncompiled(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, count: Callable[[], None]) -> None:
        super().__init__()
        self._orig_mod = module  # torch's name, which code uses
        self._count = count

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._count()
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name == "_orig_mod" else getattr(self._orig_mod, name)


def _keep_work_on_the_host() -> None:
    # A default device would be put in after the mode has seen the call.
    default_device: Any = importlib.import_module("torch.utils._device").DeviceContext
    default_device.__torch_function__ = lambda _self, func, _types, args=(), kwargs=None: func(*args, **kwargs or {})

    autocast: Any = torch.autocast
    begin = autocast.__init__

    def begin_on_host(context: Any, device_type: str, dtype: Any = None, *more: Any, **named: Any) -> None:
        usual = torch.float16 if device_type == "cuda" else None
        begin(context, "cpu", dtype or usual, *more, **named)

    autocast.__init__ = begin_on_host

    real = torch.Generator
    like_real = {"__instancecheck__": lambda _, value: isinstance(value, real), "__call__": lambda *_, **__: real()}
    vars(torch)["Generator"] = type("GeneratorType", (type(real),), like_real)("Generator", (real,), {})


def _names_gpu(value: Any) -> bool:
    return isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"
