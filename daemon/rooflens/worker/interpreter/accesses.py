"""Shows an inspector each launch and each access to memory of an interpreted kernel."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import triton
from triton.runtime import interpreter

from rooflens.worker.failures import OWN_FOLDER
from rooflens.worker.interpreter.floats import Array
from rooflens.worker.patches import Patches
from rooflens.worker.protocol import Hazard, Location
from rooflens.worker.tensors import walk

CARD_BYTES = 80e9  # sizes that need more than a large card holds are no hazard

_LIBRARIES = tuple(folder + os.sep for folder in (*triton.__path__, *torch.__path__, OWN_FOLDER))


class Buffer(NamedTuple):
    """The storage of a launch's argument."""

    name: str
    tensor: torch.Tensor
    start: int
    end: int


@dataclass
class Launch:
    kernel: str
    buffers: list[Buffer]
    grid: Sequence[int] = ()
    program: int = 0  # the one that is running, from 1

    @property
    def nbytes(self) -> int:
        return sum(each.end - each.start for each in self.buffers)

    def buffer_at(self, address: int) -> Buffer | None:
        return next((each for each in self.buffers if each.start <= address < each.end), None)


@dataclass
class Access:
    verb: Literal["load", "store", "atomic"]
    addresses: Array  # of the active lanes, flat
    itemsize: int
    stored: Array | None = None
    is_signal: bool = False  # an exchange or a volatile load, from which locks are made

    def contents(self) -> Array:
        """The bits that are there now."""
        other = np.zeros(self.addresses.shape, f"u{self.itemsize}")
        found: Array = interpreter._interpreter.load(self.addresses, np.ones(other.shape, bool), other, other.dtype)
        return found


class Inspector:
    def __init__(self) -> None:
        self.hazards: list[Hazard] = []
        self.launch = Launch("", [])

    def install(self, patches: Patches) -> None:
        """Adds any hooks of its own."""

    def access(self, access: Access) -> None:
        """Before it happens."""

    def end_launch(self) -> None:
        pass


@contextlib.contextmanager
def inspecting(inspectors: Sequence[Inspector]) -> Iterator[None]:
    def launch(original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        current = Launch(executor.fn.__name__, _buffers(executor.fn, args, kwargs))
        for each in inspectors:
            each.launch = current
        result = original(executor, *args, **kwargs)
        for each in inspectors:
            each.end_launch()
        return result

    def start_program(builder: Any, *_: int) -> None:
        inspectors[0].launch.program += 1
        inspectors[0].launch.grid = builder.grid_dim

    def show(verb: Any, pointers: Any, mask: Any, stored: Any = None, is_signal: bool = False) -> None:
        shape = pointers.data.shape
        active = np.broadcast_to(True if mask is None else mask.data.astype(bool), shape)
        if active.any():
            itemsize = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            bits = stored and np.broadcast_to(stored.data, shape)[active].view(f"u{itemsize}")
            access = Access(verb, pointers.data[active], itemsize, bits, is_signal)
            for each in inspectors:
                each.access(access)

    hooks: dict[str, Callable[..., None]] = {
        "masked_load": lambda _, at, mask, *rest, **named: show(
            "load", at, mask, is_signal=named.get("is_volatile", rest[-1]) is True
        ),
        "masked_store": lambda _, at, value, mask, *__, **___: show("store", at, mask, value),
        "atomic_rmw": lambda _, op, at, __, mask, *___: show("atomic", at, mask, is_signal=op.name == "XCHG"),
        "atomic_cas": lambda _, at, *__: show("atomic", at, None, is_signal=True),
    }
    builder = interpreter.InterpreterBuilder
    with Patches() as patches:
        patches.around(interpreter.GridExecutor, "__call__", launch)
        patches.before(builder, "set_grid_idx", start_program)
        for name, hook in hooks.items():
            patches.before(builder, f"create_{name}", hook)
        if hasattr(builder, "create_atomic_store"):  # the interpreter makes it a plain store
            patches.before(
                builder, "create_atomic_store", lambda _, at, __, mask, *___: show("atomic", at, mask, None, True)
            )
        for each in inspectors:
            each.install(patches)
        yield


def kernel_frame() -> types.FrameType:
    """The innermost that is the user's code."""
    return next(_frames())


def stack() -> list[Location]:
    """Outermost first."""
    return [Location(frame.f_code.co_filename, frame.f_lineno) for frame in _frames()][::-1]


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            yield frame
        frame = frame.f_back


def _buffers(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Buffer]:
    found: dict[int, Buffer] = {}
    for name, value in walk({**dict(zip(inspect.signature(kernel).parameters, args)), **kwargs}):
        if isinstance(value, torch.Tensor):
            storage = value.untyped_storage()
            start = storage.data_ptr()
            found.setdefault(start, Buffer(name, value, start, start + storage.nbytes()))
    return list(found.values())
