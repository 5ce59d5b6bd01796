"""Runs a closure on other tensors than those that it holds, as the judge's float64 run needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rooflens.worker.devices.cuda import generator_state


class Tape(TorchFunctionMode):
    """Records the differentiable calls of a set-up, since a backward closure needs its forward pass run again."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, Any]] = []
        self.is_random = False  # one of them drew random numbers, as dropout does

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():  # recording would break its graph
            return func(*args, **(kwargs or {}))
        before = _generator_state(args)
        result = func(*args, **(kwargs or {}))
        if any(isinstance(each, torch.Tensor) and each.grad_fn is not None for each in tree_leaves(result)):
            self.calls.append((func, args, kwargs or {}, result))
            self.is_random |= before is not None and before != _generator_state(args)
        return result


class Substitution(TorchFunctionMode):
    def __init__(self, pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        """Each pair is a tensor and the one to use in its place."""
        super().__init__()
        self._others = {id(tensor): other for tensor, other in pairs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(self.other, (args, kwargs or {}))
        return func(*args, **kwargs)

    def other(self, value: Any) -> Any:
        return self._others.get(id(value), value)

    def call(self, function: Callable[[], Any], tape: Tape) -> Any:
        for func, args, kwargs, result in tape.calls:
            again = self.__torch_function__(func, (), args, kwargs)
            pairs = zip(tree_leaves(result), tree_leaves(again))
            self._others.update({id(old): new for old, new in pairs if isinstance(old, torch.Tensor)})
        with self:
            return tree_map(self.other, function())


def _generator_state(args: Any) -> list[int] | None:
    """That of the first argument's device."""
    first = args[0] if args else None
    return generator_state(first) if isinstance(first, torch.Tensor) and first.requires_grad else None
