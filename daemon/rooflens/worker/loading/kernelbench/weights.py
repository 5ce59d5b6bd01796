"""Gives a solution the same weights as its problem's model.

Seeding does that when both create their layers in the same order, even if the solution then transposes or folds
them. Otherwise the weights are copied.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from rooflens.worker.inputs import seed_everything
from rooflens.worker.tensors import is_dense

# Of the relative error. Other weights give one near 1. Whether the solution is right is for the judge to say.
SAME_WEIGHTS = 0.01
_Weights = dict[str, torch.Tensor]


class Sharing(NamedTuple):
    notes: list[str]
    doubt: str | None = None  # why the two may still have different weights


def share_weights(
    reference: torch.nn.Module, solution: torch.nn.Module, make_arguments: Callable[[], list[Any]]
) -> Sharing:
    theirs, ours = _unmatched(_weights(reference), _weights(solution))
    if not (theirs and ours) or _agree(reference, solution, make_arguments):
        return Sharing([])

    by_name = {name: name for name in ours if name in theirs and ours[name].shape == theirs[name].shape}
    sources = dict(by_name)
    for name in (name for name in ours if name not in by_name):
        alike = (other for other, each in theirs.items() if each.shape == ours[name].shape)
        if source := next((other for other in alike if other not in sources.values()), None):
            sources[name] = source
    for name, source in sources.items():
        ours[name].copy_(theirs[source])

    notes = []
    if sources:
        notes.append(
            f"Under the same seed ModelNew has other values for {_listed(sources)}, so Model's were copied. "
            "KernelBench's own harness only seeds: create the layers in Model's order to pass it."
        )
    doubt = None
    if uncertain := [name for name in ours if name not in by_name]:
        doubt = (
            f"ModelNew's {_listed(uncertain)} could not be matched to a weight of Model's, so the two may have "
            "different weights. Create the layers as Model does, in the same order, and derive the rest from them."
        )
    return Sharing(notes, doubt)


def _weights(model: torch.nn.Module) -> _Weights:
    plain = [
        (f"{prefix}.{name}".lstrip("."), value)
        for prefix, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    ]
    every = [*model.named_parameters(), *model.named_buffers(), *plain]
    return {
        name: tensor.detach()
        for name, tensor in every
        if not torch.nn.parameter.is_lazy(tensor) and is_dense(tensor) and tensor.is_floating_point()
    }


def _unmatched(theirs: _Weights, ours: _Weights) -> tuple[_Weights, _Weights]:
    """Each side's weights whose values the other lacks. Those that share a name must match each other."""
    their_sums, our_sums = ({name: _checksum(each) for name, each in side.items()} for side in (theirs, ours))

    def lacking(own: dict[str, tuple[int, int]], other: dict[str, tuple[int, int]]) -> list[str]:
        renamed = {checksum for name, checksum in other.items() if name not in own}
        return [name for name, each in own.items() if (other[name] != each if name in other else each not in renamed)]

    return (
        {name: theirs[name] for name in lacking(their_sums, our_sums)},
        {name: ours[name] for name in lacking(our_sums, their_sums)},
    )


def _checksum(tensor: torch.Tensor) -> tuple[int, int]:
    """The same in any order and shape."""
    return tensor.numel(), int(tensor.float().view(torch.int32).sum(dtype=torch.int64))


def _agree(reference: torch.nn.Module, solution: torch.nn.Module, make_arguments: Callable[[], list[Any]]) -> bool:
    def outputs(model: torch.nn.Module) -> list[torch.Tensor]:
        seed_everything(0)
        return [leaf for leaf in tree_leaves(model(*make_arguments())) if isinstance(leaf, torch.Tensor)]

    got, expected = outputs(solution), outputs(reference)
    return [each.shape for each in got] == [each.shape for each in expected] and all(
        bool((mine.float() - right.float()).norm() <= SAME_WEIGHTS * right.float().norm())
        for mine, right in zip(got, expected)
    )


def _listed(names: Any) -> str:
    first, more = list(names)[:3], len(names) - 3
    return ", ".join(first) + (f" and {more} more" if more > 0 else "")
