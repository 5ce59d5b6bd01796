"""Everything that one call did, and which parts of two calls must agree."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
import numbers
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from rooflens.worker.devices import Device
from rooflens.worker.dispatch_mode import has_compiled
from rooflens.worker.failures import UsageError
from rooflens.worker.inputs import Inputs, Unordered
from rooflens.worker.judge.blocks import BLOCK_ELEMENTS, as_real, blocks_of, sparingly
from rooflens.worker.judge.parameters import module_tensors, pair_parameters
from rooflens.worker.tensors import (
    MAX_NESTING,
    as_tensor,
    bits_of,
    dtype_name,
    is_dense,
    is_sole_owner,
    same_bits,
    storage_key,
)

RESULT = "the result"
GRADIENT = "the gradient of "

_SCRATCH = re.compile("te?mp|scratch|work|buf", re.IGNORECASE)


class DifferentForm(Exception):
    """The two calls cannot be compared: their structure, shape or dtype differs."""


@dataclass
class Outcome:
    """What one call returned and wrote. It holds copies as a rule, so that a later call cannot alter it."""

    returned: dict[str, Any]  # the leaves of the return value, by expression; empty for None
    written: dict[str, torch.Tensor]  # arguments that changed
    grads: dict[str, torch.Tensor]
    aliases: dict[str, str]  # for a returned leaf that is a written argument or a gradient, its label
    changed_containers: bool
    microseconds: float
    types: set[type]  # of the tensors that it returned

    def value(self, label: str) -> Any:
        return {**self.returned, **self.written, **self.grads}.get(label)

    def tensors(self) -> list[torch.Tensor]:
        values = (*self.returned.values(), *self.written.values(), *self.grads.values())
        return [value for value in values if isinstance(value, torch.Tensor)]

    @property
    def nbytes(self) -> int:
        return sum({id(tensor): tensor.nbytes for tensor in self.tensors()}.values())

    def digest(self) -> Digest:
        numbers = [value for value in self.returned.values() if isinstance(value, (int, float, complex))]
        numbers += [total for each in self.tensors() if each.numel() > BLOCK_ELEMENTS for total in checksums(each)]
        return Digest([each for each in self.tensors() if each.numel() <= BLOCK_ELEMENTS], numbers)

    @property
    def is_released(self) -> bool:
        return any(tensor.is_meta for tensor in self.tensors())

    def release(self) -> None:
        """Frees the tensors' memory. Their shapes and dtypes remain."""
        for values in (self.returned, self.written, self.grads):
            for label, value in values.items():
                if isinstance(value, torch.Tensor):
                    values[label] = torch.empty(value.shape, dtype=value.dtype, device="meta")


class Digest(NamedTuple):
    """Enough of an outcome to tell whether another is the same, bit for bit."""

    tensors: list[torch.Tensor]
    numbers: list[complex]

    @property
    def has_nan(self) -> bool:
        """Among the tensors that are small enough to be kept whole."""
        return any(bool(as_real(each).float().isnan().any()) for each in self.tensors)

    def matches(self, other: Digest) -> bool:
        is_alike = len(self.tensors) == len(other.tensors) and self.numbers == other.numbers
        return is_alike and all(map(same_bits, self.tensors, other.tensors))


class OutputPair(NamedTuple):
    label: str  # in the reference's outcome
    kernel_label: str
    got: Any
    expected: Any


def copy_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach()
    if value.is_quantized:
        return value.dequantize()
    if value.is_nested:
        return torch.cat([part.flatten() for part in value.unbind()])
    return value.to_dense().clone(memory_format=torch.contiguous_format)


def observe(
    function: Callable[..., Any], inputs: Inputs, device: Device, keep: Callable[[Any], Any] | None = None
) -> Outcome:
    """Calls the function once and records its outcome, then restores the inputs.

    `keep` takes from each result the part to record. By default that is all of it.
    """
    try:
        outcome = _record(function, inputs, device, keep or _copy_if_small)
        shared = {id(each): each for each in outcome.tensors() if _may_keep(each) and not is_sole_owner(each)}
        copies = {key: copy_of(each) for key, each in shared.items()}
        for values in (outcome.returned, outcome.written, outcome.grads):
            values.update({label: copies[id(value)] for label, value in values.items() if id(value) in copies})
    except BaseException:
        with contextlib.suppress(Exception):  # after a GPU fault this fails too, and would hide the cause
            inputs.restore()
        raise
    inputs.restore()
    return outcome


def _record(function: Callable[..., Any], inputs: Inputs, device: Device, keep: Callable[[Any], Any]) -> Outcome:
    device.synchronize()
    started = time.perf_counter_ns()
    result = inputs.bind(function)()
    device.synchronize()
    microseconds = (time.perf_counter_ns() - started) / 1e3
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        raise UsageError(f"The call returned a {type(result).__name__}, so it did no work. Use a plain function.")
    leaves = leaves_of(result)
    written = {label: inputs.arguments[label].tensor for label in inputs.changed()}
    grads = {GRADIENT + label: grad for label, grad in inputs.changed_grads().items()}
    written_at = {storage_key(t): label for label, t in {**written, **grads}.items() if is_dense(t)}
    distinct = {id(each): each for values in (leaves, written, grads) for each in values.values()}
    kept = {key: keep(each) for key, each in distinct.items()}
    return Outcome(
        returned={label: kept[id(leaf)] for label, leaf in leaves.items()},
        written={label: kept[id(tensor)] for label, tensor in written.items()},
        grads={label: kept[id(grad)] for label, grad in grads.items()},
        aliases={
            label: written_at[storage_key(leaf)]
            for label, leaf in leaves.items()
            if isinstance(leaf, torch.Tensor) and is_dense(leaf) and storage_key(leaf) in written_at
        },
        changed_containers=inputs.containers_changed(),
        microseconds=microseconds,
        types={type(leaf) for leaf in leaves.values() if isinstance(leaf, torch.Tensor)},
    )


def _copy_if_small(value: Any) -> Any:
    return value.detach() if _may_keep(value) else copy_of(value)


def _may_keep(value: Any) -> bool:
    """A large result is not copied if nothing else holds it. Compiled code may reuse even such memory."""
    is_plain = type(value) is torch.Tensor and is_dense(value) and value.is_contiguous()
    return is_plain and value.numel() > BLOCK_ELEMENTS and not has_compiled()


def leaves_of(result: Any) -> dict[str, Any]:
    return {} if result is None else dict(_leaves(RESULT, result, 0))


def clobbered(kernel: Outcome, reference: Outcome, inputs: Inputs) -> list[str]:
    """The arguments that the kernel overwrites and the reference leaves alone, other than with a result."""
    results = {kernel.aliases.get(pair.kernel_label, pair.kernel_label) for pair in pair_up(kernel, reference, inputs)}
    results.update(_twins(kernel, reference, inputs).values())
    others = (label for label in kernel.written if label not in results and label not in reference.written)
    return [label for label in others if not inputs.arguments[label].region.is_output and not _SCRATCH.search(label)]


def restorer(inputs: Inputs, outcomes: list[Outcome]) -> Callable[[], None] | None:
    """Returns a function that undoes these calls' changes to their inputs, or None if they changed nothing."""
    written = [inputs.arguments[label] for outcome in outcomes for label in outcome.written]
    regions = {id(argument.region): argument.region for argument in written if not argument.region.is_output}
    if regions or any(outcome.grads or outcome.changed_containers for outcome in outcomes):
        return partial(inputs.restore, list(regions.values()))
    return None


def pair_up(kernel: Outcome, reference: Outcome, inputs: Inputs) -> list[OutputPair]:
    """Pairs the kernel's outputs with the reference's. Either may be in-place while the other is out-of-place."""
    labels = _returned_pairs(kernel, reference, inputs)
    delivered = {reference.aliases.get(label, label) for label, _ in labels}
    twins = _twins(kernel, reference, inputs)
    labels += [(label, twins.get(label, label)) for label in reference.written if label not in delivered]
    for label in (label for label in reference.grads if label not in delivered):
        if twins.get(label, label) not in kernel.grads:
            raise DifferentForm(f"The reference computes {_shown(label, inputs)}, and the kernel does not.")
        labels.append((label, twins.get(label, label)))
    pairs = []
    for label, kernel_label in labels:
        untouched = kernel_label in inputs.arguments and kernel_label not in kernel.written
        got = inputs.arguments[kernel_label].original() if untouched else kernel.value(kernel_label)
        pairs.append(
            OutputPair(
                label, _shown(kernel_label, inputs) if label in twins else kernel_label, got, reference.value(label)
            )
        )
        _check_form(pairs[-1])
    return pairs


def _twins(kernel: Outcome, reference: Outcome, inputs: Inputs) -> dict[str, str]:
    """Where each side has a module of its own: the kernel's label for each of the reference's tensors."""
    arguments = {label: argument.tensor for label, argument in inputs.arguments.items()}
    leaves = {GRADIENT + label: leaf for label, leaf in inputs.leaves.items()}
    twins: dict[str, str] = {}
    for ours, theirs, tensors in (
        (kernel.written, reference.written, arguments),
        (kernel.grads, reference.grads, leaves),
    ):
        only_ours = {label: tensors[label] for label in ours if label not in theirs}
        only_theirs = {label: tensors[label] for label in theirs if label not in ours}
        twins.update(pair_parameters(only_ours, only_theirs, inputs))
    return twins


def _shown(label: str, inputs: Inputs) -> str:
    """A parameter that is no argument has only a number for a label."""
    name = label.removeprefix(GRADIENT)
    place = module_tensors().get(id(inputs.leaves[name])) if name in inputs.leaves.keys() - inputs.arguments else None
    return f"{GRADIENT}{type(place.module).__name__}.{place.name}" if place else label


def _returned_pairs(kernel: Outcome, reference: Outcome, inputs: Inputs) -> list[tuple[str, str]]:
    if kernel.returned and reference.returned:
        if kernel.returned.keys() != reference.returned.keys():
            raise DifferentForm(f"The kernel returns {_form(kernel)}, but the reference returns {_form(reference)}.")
        return [(label, label) for label in reference.returned]
    if kernel.returned:
        left_alone = [label for label in reference.written if label not in kernel.written]
        for at, got in enumerate(kernel.returned.values() if isinstance(inputs.named, Unordered) else ()):
            left_alone[at:] = _nearest_first(got, left_alone[at:], reference)
        return list(zip(left_alone, kernel.returned))
    wanted = [
        label for label, value in reference.returned.items() if value is not None and label not in reference.aliases
    ]
    filled = [label for label in kernel.written if label not in reference.written]
    pairs = []
    for label in wanted:
        if isinstance(inputs.named, Unordered):
            filled = _nearest_first(reference.returned[label], filled, kernel)
        match = _destination(reference.returned[label], filled, inputs)
        if match is None:
            raise DifferentForm(
                f"The reference returns {_form(reference)}, but the kernel returned None and "
                + ("filled too few arguments." if kernel.written else "changed no argument.")
            )
        filled = [name for name in filled if name != match]
        pairs.append((label, match))
    return pairs


def _nearest_first(result: Any, written: list[str], outcome: Outcome) -> list[str]:
    def distance(label: str) -> float:
        other = outcome.written[label]
        if not isinstance(result, torch.Tensor) or result.shape != other.shape:
            return math.inf
        return float((result.flatten()[:4096].float() - other.flatten()[:4096].float()).abs().nan_to_num(1e30).sum())

    return sorted(written, key=distance)


def _destination(expected: Any, filled: list[str], inputs: Inputs) -> str | None:
    """Picks the written argument that holds this result. Other written arguments may be scratch space."""
    arguments = inputs.arguments
    if not isinstance(expected, torch.Tensor):
        return next((name for name in filled if arguments[name].tensor.numel() == 1), None)
    alike = [name for name in filled if arguments[name].tensor.shape == expected.shape]
    alike = [name for name in alike if arguments[name].tensor.dtype == expected.dtype] or alike
    alike = [name for name in alike if arguments[name].region.is_output] or alike
    alike = [name for name in alike if not _SCRATCH.search(name)] or alike
    if not alike and not expected.count_nonzero():  # a flag that was rightly left at zero
        alike = [name for name, argument in arguments.items() if same_bits(argument.original(), expected)]
    if any(not arguments[name].region.is_output for name in alike) and not isinstance(inputs.named, Unordered):
        alike = [name for name in alike if "out" in name.lower()] or alike
    return next(iter(alike or filled), None)


def _check_form(pair: OutputPair) -> None:
    got, expected, name = pair.got, pair.expected, pair.kernel_label
    if isinstance(got, torch.Tensor) and isinstance(expected, torch.Tensor):
        if got.shape != expected.shape:
            raise DifferentForm(
                f"The shape of {name} is {list(got.shape)}, but the reference's is {list(expected.shape)}."
            )
        if got.dtype != expected.dtype:
            raise DifferentForm(
                f"The dtype of {name} is {dtype_name(got.dtype)}, but the reference's is {dtype_name(expected.dtype)}."
            )
    elif (isinstance(got, torch.Tensor) or isinstance(expected, torch.Tensor)) and not (
        is_scalar(got) and is_scalar(expected)
    ):
        raise DifferentForm(f"The kernel gives {_kind(got)} for {name}, but the reference gives {_kind(expected)}.")


def is_scalar(value: Any) -> bool:
    return value.numel() == 1 if isinstance(value, torch.Tensor) else isinstance(value, numbers.Number)


def _leaves(label: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise UsageError(f"The result nests more than {MAX_NESTING} deep. Return tensors, or a flatter structure.")
    children: list[tuple[str, Any]] = []
    if isinstance(value, (tuple, list)):
        children = [(f"[{index}]", item) for index, item in enumerate(value)]
    elif isinstance(value, Mapping):
        children = [(f"[{key!r}]", item) for key, item in value.items()]
    elif dataclasses.is_dataclass(value):
        children = [(f".{field.name}", getattr(value, field.name)) for field in dataclasses.fields(value)]
    if not children:
        tensor = as_tensor(value)
        yield label, value if tensor is None else tensor
    for step, child in children:
        yield from _leaves(label.removeprefix("the ") + step, child, depth + 1)


def checksums(tensor: torch.Tensor) -> list[int]:
    """One for each block, which depends on the order of its elements."""
    parts = (bits_of(tensor[block]).flatten() for block in sparingly(blocks_of(tensor.shape)))
    return [int(torch.arange(1, 2 * len(part) + 1, 2, device=part.device).mul_(part).sum()) for part in parts]


def _form(outcome: Outcome) -> str:
    if list(outcome.returned) == [RESULT]:
        return _kind(outcome.returned[RESULT])
    return ", ".join(list(outcome.returned)[:6]) + (", …" if len(outcome.returned) > 6 else "")


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {list(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
