"""Derives inputs of other sizes: every dimension of one length changes, and every integer argument equal to it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from rooflens.worker.hazards.arguments import ArgumentRoles
from rooflens.worker.hazards.edits import AwkwardInput, Edit
from rooflens.worker.inputs import Inputs

LEAST_LENGTH = 4  # a shorter dimension is more likely to hold pairs or channels
MOST_LENGTHS = 4
MOST_GROWN_BYTES = 8 << 20
MOST_TEMPORARY_ELEMENTS = 1 << 24
MOST_GROWN_SECONDS = 2.0
_LONG_ROWS = (65_539, 16_387, 4099)  # just past the block sizes at which launchers stop growing


def sizes(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    lengths = _free_lengths(roles)
    cuts = [cut for length in lengths if (cut := _cut(roles, length))]
    yield from cuts
    for length in lengths:
        if length >= 16 and (aligned := _resized(roles, length, _aligned_below(length))):
            yield aligned
    yield from _not_square(roles)
    for label, tensor in list(roles.data.items())[:1] if cuts else ():
        # Padding of zeros does no harm beside values that are centred on zero.
        below = Edit(f"{{0}}.sub_({2 * float(tensor.abs().max()):.2g})", [label])
        summary = f"{cuts[0].summary} with negative values"
        yield replace(
            cuts[0], summary=summary, edits=[*cuts[0].edits, below], rule="gross", fallback=None, after="values"
        )
    for length in lengths if _may_grow(roles) else ():
        for options in ([2 * length + 1], _LONG_ROWS if length == lengths[0] else ()):
            new = next((each for each in options if each > length and _is_affordable(roles, length, each)), None)
            if new and (grown := _resized(roles, length, new)):
                fallback = _resized(roles, length, new - new % 2)
                yield replace(
                    grown,
                    rule="gross",
                    is_inspected=new < 3 * length,
                    fallback=fallback and replace(fallback, rule="gross"),
                )


def empty_batch(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    first = next((tensor for tensor in roles.read.values() if tensor.dim()), None)
    if first is not None:
        alike = [label for label, each in roles.tensors.items() if each.shape[:1] == first.shape[:1]]
        edits = [Edit("{self}.data = {0}[:0].clone()", [label]) for label in alike]
        numbers = _numbers(roles.inputs, len(first), 0)
        yield AwkwardInput("size", "an empty batch", ", ".join(alike), "empty", edits, numbers, rule="strict")


def shrunk(inputs: Inputs, most_bytes: int) -> AwkwardInput | None:
    """Large inputs with a shorter leading dimension, or failing that a shorter longest one."""
    tensors = {label: each.tensor for label, each in inputs.arguments.items()}
    shape = max(tensors.values(), key=lambda each: each.nbytes).shape
    for length in (shape[0], max(shape)) if shape else ():
        new = length
        while new >= 4 and _bytes_with(tensors.values(), length, new) > most_bytes:
            new //= 2
        if _bytes_with(tensors.values(), length, new) <= most_bytes:
            edits = [_narrow(label, each, length, new) for label, each in tensors.items() if length in each.shape]
            return AwkwardInput("size", f"{new:,} for {length:,}", "", "", edits, _numbers(inputs, length, new))
    return None


def _free_lengths(roles: ArgumentRoles) -> list[int]:
    """Of the tensors that the reference reads, innermost first. A module's weights fix those that they have.

    So do the lengths of packed sequences, and an integer deep inside an argument, which a trial cannot change.
    """
    weights = (each.tensor for label, each in roles.inputs.arguments.items() if label not in roles.tensors)
    fixed = {length for each in weights for length in each.shape}
    fixed.update(length for each in roles.segment_lengths.values() for length in (len(each), int(each.sum())))
    named = roles.inputs.named
    shapes = tuple(f"{name}[" for name, value in named.items() if _is_shape(value))
    nested = {k: v for k, v in roles.inputs.others.items() if k not in named and not k.startswith(shapes)}
    fixed.update(value for value in nested.values() if type(value) is int)
    lengths = (length for each in roles.read.values() for length in reversed(each.shape))
    return [each for each in dict.fromkeys(lengths) if each >= LEAST_LENGTH and each not in fixed][:MOST_LENGTHS]


def _cut(roles: ArgumentRoles, length: int) -> AwkwardInput | None:
    odd = _resized(roles, length, length - (3 if length > 8 else 1))
    return odd and replace(odd, fallback=_resized(roles, length, length - 2))


def _aligned_below(length: int) -> int:
    """A shorter length that passes a check of divisibility. It is a power of two only if `length` is not."""
    power = 1 << (length.bit_length() - 1)
    return power if power < length else 3 * length // 4


def _resized(roles: ArgumentRoles, length: int, new: int) -> AwkwardInput | None:
    """None where indices would no longer be valid."""
    edits = []
    for label, tensor in roles.tensors.items():
        is_index = tensor.dtype in (torch.int32, torch.int64) and tensor.numel() > 1
        is_unique = is_index and tensor.unique().numel() == tensor.numel()
        is_past = is_index and new <= int(tensor.max()) <= length
        if is_unique and ((is_past and tensor.numel() >= length / 2) or (new > length and length in tensor.shape)):
            return None
        if length in tensor.shape:
            edits += [_narrow(label, tensor, length, new)] if new < length else _grow(roles, label, length, new)
        if is_past:
            edits.append(Edit(f"{{0}}.clamp_(max={new - (int(tensor.max()) < length)})", [label]))
    subject = ", ".join(label for label, tensor in roles.read.items() if length in tensor.shape)
    numbers = _numbers(roles.inputs, length, new)
    return AwkwardInput("size", f"a size of {new:,}", subject, "size", edits, numbers, "strict", old_length=length)


def _not_square(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    """Changing every dimension of one length keeps a square, which hides rows mistaken for columns."""
    label, first = next(iter(roles.data.items()), ("", torch.empty(0)))
    if first.dim() < 2 or first.shape[-1] != first.shape[-2] or first.shape[-1] < 2 * LEAST_LENGTH:
        return
    length = first.shape[-1]
    if roles.tensors.keys() == roles.read.keys() and not _numbers(roles.inputs, length, 0):
        cut = f"{{self}}.data = {{0}}[..., :{length // 2}, :].clone()"
        alike = [Edit(cut, [name]) for name, tensor in roles.read.items() if tensor.shape == first.shape]
        alone = AwkwardInput("size", "a matrix that is not square", label, "size", alike[:1], rule="strict")
        yield replace(alone, edits=alike, fallback=alone if len(alike) > 1 else None)


def _narrow(label: str, tensor: torch.Tensor, length: int, new: int) -> Edit:
    index = ", ".join(f":{new}" if each == length else ":" for each in tensor.shape)
    return Edit(f"{{self}}.data = {{0}}[{index}].clone()", [label])


def _grow(roles: ArgumentRoles, label: str, length: int, new: int) -> list[Edit]:
    old = roles.tensors[label].shape
    shape = tuple(new if each == length else each for each in old)
    if label in roles.data:  # repeating it would give each part the mean and the maximum of the whole
        drawn = Edit(f"{{self}}.data = {{0}}.flatten()[torch.randint({math.prod(old)}, {shape})]", [label])
        return [drawn, Edit("{0}.mul_(torch.empty_like({0}).uniform_(0.99, 1))", [label])]  # or some would tie
    repeats = tuple(math.ceil(after / before) for before, after in zip(old, shape))
    index = ", ".join(f":{each}" for each in shape)
    return [Edit(f"{{self}}.data = {{0}}.repeat{repeats}[{index}].clone()", [label])]


def _may_grow(roles: ArgumentRoles) -> bool:
    """Scratch space has a size of the factory's choosing, and a table or a distribution cannot be extended."""
    has_scratch = any(label not in roles.read for label in roles.tensors.keys() - roles.filled)
    tables = (label for label, each in roles.read.items() if each.is_floating_point() and label not in roles.data)
    return not has_scratch and all(label in roles.constants for label in tables)


def _is_affordable(roles: ArgumentRoles, length: int, new: int) -> bool:
    tensors = roles.tensors.values()
    before, after = _bytes_with(tensors, length, length), _bytes_with(tensors, length, new)
    largest = max((_count_with(shape, length, new) for shape in roles.survey.shapes), default=0)
    fits = max(after, _bytes_with(roles.got.tensors(), length, new)) <= MOST_GROWN_BYTES
    return fits and largest <= MOST_TEMPORARY_ELEMENTS and roles.seconds * after / before <= MOST_GROWN_SECONDS


def _bytes_with(tensors: Collection[torch.Tensor], length: int, new: int) -> int:
    return sum(_count_with(each.shape, length, new) * each.element_size() for each in tensors)


def _count_with(shape: Sequence[int], length: int, new: int) -> int:
    return math.prod(new if each == length else each for each in shape)


def _numbers(inputs: Inputs, length: int, new: int) -> dict[str, Any]:
    """Integer arguments that give the length, a shape that has it, or a tensor's element count."""
    shapes = [each.tensor.shape for each in inputs.arguments.values()]
    counts = {math.prod(shape): _count_with(shape, length, new) for shape in shapes if length in shape}
    counts[length] = new
    found: dict[str, Any] = {}
    for name, value in inputs.named.items():
        if type(value) is int and value in counts:
            found[name] = counts[value]
        elif _is_shape(value) and length in value:
            found[name] = tuple(new if each == length else each for each in value)
    return found


def _is_shape(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and all(type(each) is int for each in value)
