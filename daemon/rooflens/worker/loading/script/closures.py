"""A closure that a script passed to `do_bench`, and the tensors that it works on."""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rooflens.worker.loading.script import settings
from rooflens.worker.tensors import is_dense, walk

# Their objects lead to caches and to whole modules, and never to a benchmark's inputs.
_OPAQUE_PACKAGES = ("triton", "torch", "logging", "argparse", "threading")


class Closure:
    """As it is now: the script goes on running, and may give its variables other values."""

    def __init__(self, function: Callable[..., Any], frame: types.FrameType) -> None:
        self.function = function
        self.settings = settings.current()
        self.tensors: dict[str, torch.Tensor] = {}  # by the script's names for them
        self.floats: dict[str, float] = {}
        self.words: set[str] = set()  # the names and attributes that its code uses
        self._cells: list[tuple[types.CellType, Any]] = []
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._names = {id(value): name for name, value in frame.f_locals.items()}
        self._search(frame.f_globals)
        for leaf in _leaves(list(self.tensors.values())):
            self._add("leaf", leaf)

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        return {label: tensor for label, tensor in self.tensors.items() if tensor.grad_fn is None}

    @property
    def forward_results(self) -> dict[str, torch.Tensor]:
        """Of the forward pass that the script ran beforehand, if the closure is its backward pass."""
        is_backward = self.words & {"backward", "grad"}
        return {label: tensor for label, tensor in self.tensors.items() if is_backward and tensor.grad_fn is not None}

    def reinstate(self) -> None:
        for cell, value in self._cells:
            cell.cell_contents = value
        for namespace, name, value in self._globals:
            namespace[name] = value
        settings.keep_backends(self.settings)

    def _search(self, script: dict[str, Any]) -> None:
        pending: list[dict[str, Any]] = [{"self": self.function}]
        seen: set[int] = set()
        while pending:
            for label, value in walk(pending.pop(0), _is_opaque):
                if isinstance(value, torch.Tensor):
                    self._add(label, value)
                elif isinstance(value, float):
                    self.floats.setdefault(label, value)
                elif callable(value) and id(value) not in seen:
                    seen.add(id(value))
                    pending.append(dict(self._variables(value, script)))

    def _variables(self, function: Any, script: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        if isinstance(function, functools.partial):
            yield from {"function": function.func, "args": function.args, **function.keywords}.items()
        elif isinstance(function, (types.MethodType, types.BuiltinMethodType)):
            self.words.add(function.__name__)
            yield self._names.get(id(function.__self__), "self"), function.__self__
        elif isinstance(function, types.FunctionType) and not function.__module__.startswith("triton."):
            code = function.__code__
            for name, cell in zip(code.co_freevars, function.__closure__ or ()):
                with contextlib.suppress(ValueError):  # it has no value yet
                    self._cells.append((cell, cell.cell_contents))
                    yield name, cell.cell_contents
            defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
            yield from reversed(list(defaults))
            if function.__globals__ is script or "<" in function.__qualname__:
                yield from self._global_variables(function)

    def _global_variables(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        namespace, codes = function.__globals__, [function.__code__]
        for code in codes:
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
            self.words.update(code.co_names)
            for each in dis.get_instructions(code):
                if each.opname == "LOAD_GLOBAL" and each.argval in namespace:
                    self._globals.append((namespace, each.argval, namespace[each.argval]))
                    yield each.argval, namespace[each.argval]

    def _add(self, label: str, tensor: torch.Tensor) -> None:
        if is_dense(tensor) and not any(tensor is known for known in self.tensors.values()):
            label = self._names.get(id(tensor), label)
            self.tensors[f"{label} ({len(self.tensors) + 1})" if label in self.tensors else label] = tensor


def _is_opaque(value: Any) -> bool:
    is_descriptor = hasattr(type(value), "__dataclass_fields__")
    package = str(type(value).__module__).partition(".")[0]
    return package in _OPAQUE_PACKAGES and not (is_descriptor or isinstance(value, torch.nn.Module))


def _leaves(tensors: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Those that a backward pass from these tensors gives gradients to."""
    nodes: list[Any] = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:
        if hasattr(node, "variable"):
            yield node.variable
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)
