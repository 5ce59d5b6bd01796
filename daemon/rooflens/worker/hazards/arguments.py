"""Sorts a case's tensors by which changes leave them a valid input."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.outcome import Outcome
from rooflens.worker.judge.parameters import module_tensors
from rooflens.worker.judge.survey import Survey
from rooflens.worker.tensors import is_constant, is_dense, same_bits, storage_key, walk

_MASK = re.compile("mask|keep|valid", re.IGNORECASE)


@dataclass
class ArgumentRoles:
    inputs: Inputs
    got: Outcome
    filled: Collection[str]  # the arguments that receive a result
    reference_writes: Collection[str]
    survey: Survey  # of the reference
    redrawn: Collection[str]  # the arguments that another seed changes
    kernel_uses: Mapping[int, torch.Tensor]
    reference_uses: Mapping[int, torch.Tensor]
    namespace: Mapping[str, Any]  # the file's globals
    seconds: float  # for a call of the slower side

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        """The arguments that belong to no module."""
        labelled = ((label, each.tensor) for label, each in self.inputs.arguments.items())
        return {label: tensor for label, tensor in labelled if id(tensor) not in self._in_modules}

    @cached_property
    def read(self) -> dict[str, torch.Tensor]:
        """Those whose values the reference takes. If it is not plain torch, that may be any."""
        given = {k: v for k, v in self.tensors.items() if v.numel() and not self.inputs.arguments[k].region.is_output}
        seen = {label: tensor for label, tensor in given.items() if self._reference_reads(tensor)} or given
        # A kernel with tensors of its own may hold a packed copy of an argument that it does not touch.
        return {k: v for k, v in seen.items() if id(v) in self.kernel_uses or not self.kernels_own}

    @cached_property
    def derived(self) -> str | None:
        """An input that only the kernel takes, such as saved statistics. Changing the others would make it untrue."""
        others = (label for label in self.tensors if label not in self.read and label not in self.got.written)
        used = (label for label in others if id(self.tensors[label]) in self.kernel_uses or not self.kernel_uses)
        return next((label for label in used if not is_constant(self.tensors[label])), None)

    @cached_property
    def data(self) -> dict[str, torch.Tensor]:
        """Floats that were drawn at random, and have no structure that a kernel might rely on."""
        floats = {k: v.detach() for k, v in self.read.items() if v.is_floating_point() and v.element_size() > 1}
        drawn = {label: tensor for label, tensor in floats.items() if label in self.redrawn or not self.redrawn}
        return {label: tensor for label, tensor in drawn.items() if not _has_structure(tensor)}

    @cached_property
    def segment_lengths(self) -> dict[str, torch.Tensor]:
        """Integers that add up to a dimension of some argument, as the lengths of packed sequences do."""
        dimensions = {length for each in self.tensors.values() for length in each.shape}
        integers = {k: v for k, v in self.tensors.items() if v.dtype in (torch.int32, torch.int64) and v.dim() == 1}
        return {k: v for k, v in integers.items() if v.count_nonzero() > 1 and int(v.sum()) in dimensions}

    @cached_property
    def constants(self) -> dict[str, torch.Tensor]:
        """Plain arguments such as a weight of ones or a bias of zeros."""
        floats = {k: v for k, v in self.read.items() if v.is_floating_point() and v.element_size() > 1}
        return {k: v for k, v in floats.items() if is_constant(v) and k not in self.got.written and not _MASK.search(k)}

    @cached_property
    def fresh_weights(self) -> dict[str, torch.Tensor]:
        """Modules' weights and statistics that still have their initial constant, with the kernel's copies of them.

        There are none if the kernel has a tensor that may have been computed from them.
        """
        theirs = [each for key, each in self.reference_uses.items() if key in self._in_modules]
        if not all(any(same_bits(own.detach(), each.detach()) for each in theirs) for own in self.kernels_own):
            return {}
        fresh = {
            id(each): each for each in (*theirs, *self.kernels_own) if each.is_floating_point() and is_constant(each)
        }
        distinct = {storage_key(each): each for each in fresh.values() if each.numel() and each.element_size() > 1}
        labelled: dict[str, torch.Tensor] = {}
        for tensor in distinct.values():
            label = self._label(tensor)
            labelled[f"{label}#{len(labelled) + 1}" if label in labelled else label] = tensor
        return labelled

    @cached_property
    def kernels_own(self) -> list[torch.Tensor]:
        """What the kernel uses that is neither an argument nor the reference's, such as its own copy of a weight."""
        shared = {storage_key(each) for each in (*self.reference_uses.values(), *self.tensors.values())}
        return [each for each in self.kernel_uses.values() if is_dense(each) and storage_key(each) not in shared]

    def has_name(self, label: str) -> bool:
        """Whether code in the kernel's file can reach the tensor by it."""
        return label in self.inputs.arguments or label in self._global_labels.values()

    @cached_property
    def _in_modules(self) -> dict[int, Any]:
        return module_tensors()

    @cached_property
    def _global_labels(self) -> dict[int, str]:
        holders = {k: v for k, v in self.namespace.items() if isinstance(v, (torch.nn.Module, torch.Tensor))}
        return {id(value): label for label, value in walk(holders) if isinstance(value, torch.Tensor)}

    def _reference_reads(self, tensor: torch.Tensor) -> bool:
        """Lengths are often read with `tolist`, which is no op."""
        return self.survey.reads(tensor) or (not tensor.is_floating_point() and id(tensor) in self.reference_uses)

    def _label(self, tensor: torch.Tensor) -> str:
        label = next((label for label, each in self.inputs.arguments.items() if each.tensor is tensor), None)
        place = self._in_modules.get(id(tensor))
        unnamed = f"{type(place.module).__name__}.{place.name}" if place else "weight"
        return label or self._global_labels.get(id(tensor)) or unnamed


def is_distribution(tensor: torch.Tensor) -> bool:
    return tensor.dim() > 0 and tensor.shape[-1] > 1 and bool(tensor.min() >= 0) and _is_one(tensor.float().sum(-1))


def _has_structure(tensor: torch.Tensor) -> bool:
    values = tensor.float()
    if is_constant(tensor) or not values.isfinite().all() or torch.equal(values, values.round()):
        return True
    if values.dim() == 0 or values.shape[-1] < 2:
        return False
    is_square = values.dim() > 1 and values.shape[-1] == values.shape[-2]
    sample = values.flatten(0, -2)[:64] if values.dim() > 1 else values
    return (
        is_distribution(sample)
        or _is_one(sample.exp().sum(-1))
        or _is_one(sample.square().sum(-1))
        or torch.equal(*sample.tensor_split(2, -1))  # a table of rotary angles
        or torch.equal(sample[..., 0::2], sample[..., 1::2])
        or (values.shape[-1] > 8 and bool((sample.diff() >= 0).all()))
        or (is_square and any(torch.equal(values, other) for other in (values.mT, values.tril(), values.triu())))
    )


def _is_one(values: torch.Tensor) -> bool:
    return bool(((values - 1).abs() < 0.02).all())
