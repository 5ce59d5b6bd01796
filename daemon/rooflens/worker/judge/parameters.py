"""Pairs the parameters of the kernel's module with those of the reference's."""

from __future__ import annotations

import gc
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from rooflens.worker.inputs import Inputs
from rooflens.worker.tensors import same_bits


class ModuleTensor(NamedTuple):
    tensor: torch.Tensor
    module: torch.nn.Module  # the outermost that holds it
    name: str
    position: int


def module_tensors() -> dict[int, ModuleTensor]:
    """The parameters and buffers of every live module, by their ids."""
    modules = [
        each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module) and "_modules" in vars(each)
    ]
    # A list or dict of modules may hold both sides.
    modules = [each for each in modules if not isinstance(each, (torch.nn.ModuleList, torch.nn.ModuleDict))]
    inner = {id(child) for module in modules for child in module.modules() if child is not module}
    return {
        id(tensor): ModuleTensor(tensor, module, name, position)
        for module in modules
        if id(module) not in inner
        for position, (name, tensor) in enumerate((*module.named_parameters(), *module.named_buffers()))
    }


def pair_parameters(
    ours: Mapping[str, torch.Tensor], theirs: Mapping[str, torch.Tensor], inputs: Inputs
) -> dict[str, str]:
    """For each of their labels that has one, ours: by name, or else by value, or else by order and shape.

    Plain tensor arguments are never paired, nor are two tensors of one module: mixing those up is a bug.
    """
    if not (ours and theirs):
        return {}
    known, arguments = module_tensors(), {id(argument.tensor) for argument in inputs.arguments.values()}

    def candidates(side: Mapping[str, torch.Tensor]) -> list[str]:
        labels = [label for label, tensor in side.items() if id(tensor) in known or id(tensor) not in arguments]
        return sorted(labels, key=lambda label: known[id(side[label])].position if id(side[label]) in known else 0)

    def may_pair(mine: torch.Tensor, other: torch.Tensor) -> bool:
        modules = {id(known[id(each)].module) if id(each) in known else id(each) for each in (mine, other)}
        return mine.shape == other.shape and len(modules) == 2

    def same_name(mine: torch.Tensor, other: torch.Tensor) -> bool:
        return id(mine) in known and id(other) in known and known[id(mine)].name == known[id(other)].name

    tests: list[Callable[[torch.Tensor, torch.Tensor], bool]] = [
        same_name,
        lambda mine, other: same_bits(mine.detach(), other.detach()),
        lambda *_: True,
    ]
    pairs: dict[str, str] = {}
    free = candidates(ours)
    for test in tests:
        for label in (label for label in candidates(theirs) if label not in pairs):
            alike = (each for each in free if may_pair(ours[each], theirs[label]) and test(ours[each], theirs[label]))
            if (match := next(alike, None)) is not None:
                pairs[label] = match
                free.remove(match)
    return pairs
