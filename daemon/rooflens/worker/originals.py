"""Finds the functions of torch that the user's code has replaced, and runs code with the originals back."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from rooflens.worker.devices import Device
from rooflens.worker.failures import OWN_FOLDER
from rooflens.worker.patches import Patches

_OWN_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, OWN_FOLDER + os.sep)
_DEVICE_KEYS = ("CPU", "CUDA", "MPS", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


class Replacement(NamedTuple):
    owner: Any
    name: str
    original: Any
    value: Any

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


class Originals:
    """Create it before the user's code loads."""

    def __init__(self, device: Device) -> None:
        owners = (torch, torch.nn, torch.nn.functional, torch.linalg, torch.special, torch.nn.Module)
        self._functions: dict[Any, dict[str, Any]] = {owner: dict(vars(owner)) for owner in owners}
        self._functions[torch.Tensor] = {**vars(torch.Tensor.__mro__[1]), **vars(torch.Tensor)}
        for layer in vars(torch.nn).values():
            if isinstance(layer, type) and "forward" in vars(layer):
                self._functions.setdefault(layer, {"forward": vars(layer)["forward"]})
        clocks = [(time, "perf_counter_ns"), (time, "perf_counter"), *device.clocks()]
        self._clocks = [(owner, name, getattr(owner, name)) for owner, name in clocks]
        self._kernels = set(torch.library._impls)

    def changed(self) -> list[Replacement]:
        """Including what torch and Rooflens have changed themselves."""
        return [
            Replacement(owner, name, original, now[name])
            for owner, functions in self._functions.items()
            for now in [vars(owner)]
            for name, original in functions.items()
            if now.get(name, original) is not original and callable(original)
        ]

    def replaced(self) -> list[Replacement]:
        changed = self.changed()
        torchs = {id(each) for functions in self._functions.values() for each in functions.values()} if changed else ()
        return [each for each in changed if id(each.value) in torchs or not _is_own(each.value)]

    def replaced_ops(self) -> set[str]:
        """Those of ATen that have been given another kernel, which cannot be undone."""
        keys = (key.split("/") for key in torch.library._impls - self._kernels)
        return {key[1].partition(".")[0] for key in keys if key[0] == "aten" and key[-1] in _DEVICE_KEYS}

    def replaced_clock(self) -> str | None:
        names = (f"{owner.__name__}.{name}" for owner, name, was in self._clocks if getattr(owner, name) != was)
        return next(names, None)


@contextlib.contextmanager
def in_effect(replacements: list[Replacement], are_applied: bool) -> Iterator[None]:
    with Patches() as patches:
        for each in replacements:
            patches.replace(each.owner, each.name, each.value if are_applied else each.original)
        yield


def calling_with(replacements: list[Replacement], are_applied: bool, function: Any) -> Callable[..., Any]:
    """`function` itself may be one of the replacements."""
    if not are_applied:
        function = next((each.original for each in replacements if each.value is function), function)

    def call(*args: Any, **kwargs: Any) -> Any:
        with in_effect(replacements, are_applied):
            return function(*args, **kwargs)

    return call


def still_used(replacements: list[Replacement], call: Callable[[], object]) -> Replacement | None:
    """One that runs even with the originals back, because the code had taken it by name."""
    by_code = {code: each for each in replacements if (code := _code_of(each.value)) and not _is_own(each.value)}
    used: list[Replacement] = []

    def on_event(frame: types.FrameType, _event: str, _argument: Any) -> None:
        if frame.f_code in by_code:
            used.append(by_code[frame.f_code])

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        call()
    finally:
        sys.setprofile(before)
    return next(iter(used), None)


def _code_of(value: Any) -> types.CodeType | None:
    function = getattr(value, "forward", value) if isinstance(value, type) else getattr(value, "func", value)
    return getattr(function, "__code__", None)


def _is_own(value: Any) -> bool:
    code = _code_of(value)
    if code and not isinstance(value, type):
        return code.co_filename.startswith(_OWN_FOLDERS)
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("torch", "rooflens")
