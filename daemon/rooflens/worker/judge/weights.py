"""Gives the kernel's module the reference's weights, where each drew its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rooflens.worker.dispatch_mode import eager
from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.parameters import module_tensors, pair_parameters
from rooflens.worker.tensors import is_dense, live_tensors, same_bits

COPIED = "The two modules were initialised apart, so the kernel's was checked with the reference's weights."
GUESSED = (
    "The results differ, but the two modules have their own weights, and neither names nor shapes say which are which. "
    "Copy the reference's weights into the kernel's module."
)
LEAST_TELLING_SIZE = 32  # fewer random values may correlate by chance

_Weight = tuple[str, torch.Tensor]  # its label among the arguments, if it has one


class WeightCopies:
    def __init__(self, pairs: list[tuple[_Weight, _Weight]], is_guess: bool) -> None:
        self._pairs = pairs
        self.is_guess = is_guess

    def apply(self, inputs: Inputs) -> Inputs:
        """The same inputs, with the reference's weights as the kernel's own."""

        def find(label: str, tensor: torch.Tensor) -> torch.Tensor:
            return inputs.arguments[label].tensor if label in inputs.arguments else tensor

        for ours, theirs in self._pairs:
            find(*ours).data.copy_(find(*theirs).detach())
        return Inputs(inputs.named, inputs.ambient)

    @contextlib.contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        saved = [(tensor, tensor.detach().clone()) for (_, tensor), _ in self._pairs]
        try:
            yield
        finally:
            for tensor, before in saved:
                tensor.data.copy_(before)


def find_copies(kernel: Callable[..., Any], reference: Callable[..., Any], inputs: Inputs) -> WeightCopies | None:
    """None unless the weights are independent draws: an altered or transposed copy may be the kernel's bug."""
    labels = {id(argument.tensor): label for label, argument in inputs.arguments.items()}
    known = module_tensors()
    weights = {
        labels.get(key, str(key)): each.tensor
        for key, each in known.items()
        if not torch.nn.parameter.is_lazy(each.tensor) and is_dense(each.tensor) and each.tensor.is_floating_point()
    }
    if len(weights) < 2:
        return None
    mine, other = (tensors_used(function, inputs).keys() for function in (kernel, reference))
    ours = {label: tensor for label, tensor in weights.items() if id(tensor) in mine - other}
    theirs = {label: tensor for label, tensor in weights.items() if id(tensor) in other - mine}
    pairs = [((a, ours[a]), (b, theirs[b])) for b, a in pair_parameters(ours, theirs, inputs).items()]
    pairs = [(a, b) for a, b in pairs if not same_bits(a[1].detach(), b[1].detach().to(a[1].dtype))]
    # A small buffer is computed and not drawn, so one that differs is the kernel's own error.
    pairs = [(a, b) for a, b in pairs if a[1].numel() >= LEAST_TELLING_SIZE or isinstance(a[1], torch.nn.Parameter)]
    telling = [(a, b) for (_, a), (_, b) in pairs if a.numel() >= LEAST_TELLING_SIZE]
    if not (telling and all(_are_independent(a, b) for a, b in telling)):
        return None
    by_shape = [a.shape for (_, a), (_, b) in pairs if known[id(a)].name != known[id(b)].name]
    return WeightCopies(pairs, is_guess=len(set(by_shape)) < len(by_shape))


def _are_independent(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    mine, other = (each.detach().flatten().float() for each in (ours, theirs))
    is_reordered = torch.equal(mine.sort().values, other.sort().values)
    correlation = float(torch.corrcoef(torch.stack([mine, other]))[0, 1])  # NaN for a constant
    return abs(correlation) < 4 / len(mine) ** 0.5 and not is_reordered


def tensors_used(function: Callable[..., Any], inputs: Inputs) -> dict[int, torch.Tensor]:
    """The tensors from before a call that it gives to torch or takes the address of, by their ids."""
    try:
        with eager(), _Operands() as operands:
            inputs.bind(function)()
    finally:
        inputs.restore()
    return operands.tensors  # type: ignore[no-any-return]


class _Operands(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, torch.Tensor] = {}
        self._existing = {id(each): each for each in live_tensors()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.tensors.update((id(each), each) for each in tree_leaves((args, kwargs)) if id(each) in self._existing)
        return func(*args, **(kwargs or {}))
