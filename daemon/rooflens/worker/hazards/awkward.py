"""Derives awkward values, parameters and layouts from a benchmark's own inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch

from rooflens.worker.hazards.arguments import ArgumentRoles, is_distribution
from rooflens.worker.hazards.edits import AwkwardInput, Edit
from rooflens.worker.judge.blocks import is_coded

LARGE_PEAK = 400.0  # its exponential overflows float32, and its square float16
# Far from zero, and near enough for the type to keep the values apart.
_SHIFTS = {torch.float16: 100, torch.bfloat16: 20}
_SUMS_BY_INDEX = {"index_add", "scatter_add", "scatter_reduce", "bincount", "embedding_dense_backward"}
_FLOOR_DIVIDES = {"floor_divide", "remainder", "div"}


def values(roles: ArgumentRoles) -> list[AwkwardInput]:
    """The likeliest to break a kernel come first, one argument after another."""
    has_signed = any(bool(each.min() < 0 < each.max()) for each in roles.data.values())
    of_data = [list(_of_data(label, tensor, has_signed)) for label, tensor in roles.data.items()]
    in_turns = [each for step in itertools.zip_longest(*of_data) for each in step if each]
    return [*_of_labels(roles), *_of_masks(roles), *in_turns, *_of_integers(roles)]


def special_values(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    for label, tensor in roles.data.items():
        if tensor.dim():
            half = _first_row(tensor, f":{max(tensor.shape[-1] // 2, 1)}")
            for summary, index, value in (
                ("NaN", _first_row(tensor, "-1"), "torch.nan"),
                ("-inf", half, "-torch.inf"),
                ("infinity", _first_row(tensor, "-1"), "torch.inf"),
            ):
                edit = Edit(f"{{0}}[{index}] = {value}", [label])
                yield AwkwardInput("values", summary, label, summary, [edit], rule="special")


def parameters(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    if weights := list(roles.fresh_weights):
        subject = ", ".join(weights[:3]) + " and others" * (len(weights) > 3)
        # Weights that differ show one being used for another, but a copy must stay equal to its original.
        edits = [_varied(label, 0 if roles.kernels_own else n) for n, label in enumerate(weights)]
        yield AwkwardInput("parameters", "trained weights", subject, "parameters", edits)
        learnt = [label for label in weights if isinstance(roles.fresh_weights[label], torch.nn.Parameter)]
        if learnt and not roles.kernels_own:
            negated = [Edit("{0}.neg_()", [label]) for label in learnt]
            yield AwkwardInput("parameters", "negative weights", subject, "parameters", [*edits, *negated])
    if len(roles.constants) > 1:  # one may matter only through another, as a bias does through a weight
        edits = [_varied(label) for label in roles.constants]
        yield AwkwardInput("parameters", "trained weights", ", ".join(roles.constants), "constants", edits)
    for label in roles.constants:
        yield AwkwardInput("parameters", f"other values of {label}", label, "constants", [_varied(label)])
    for name, value in roles.inputs.named.items():
        if type(value) is float and value in (0, 1):  # a decay or a scale that has no effect
            yield AwkwardInput("parameters", f"other values of {name}", name, name, [], {name: 0.5}, must_matter=True)


def stale_outputs(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    """For buffers that the reference writes. One that it also reads makes its result NaN, and so does not count."""
    for label, tensor in roles.tensors.items():
        is_new = roles.inputs.arguments[label].region.is_output  # the verdict has had NaN in those
        if label in roles.reference_writes and label not in roles.read and tensor.is_floating_point() and not is_new:
            edit = Edit("{0}.fill_(torch.nan)", [label])
            yield AwkwardInput("undefined", f"old values in {label}", label, "stale", [edit], rule="strict")


def layouts(roles: ArgumentRoles) -> list[AwkwardInput]:
    """The same values with other strides. The gaps hold other elements, which keeps an index valid."""
    found = []
    for label, tensor in roles.tensors.items():
        if not _may_take_other_strides(roles, label):
            continue
        if tensor.dim() == 1:
            forms = {"strided": "torch.stack([{0}.flip(0), {0}], 1)[:, 1]"}
        else:
            forms = {
                "sliced": f"torch.cat([{{0}}.flip(-1), {{0}}], -1)[..., {tensor.shape[-1]}:]",
                "transposed": "{0}.mT.contiguous().mT" if tensor.is_contiguous() else "{0}.contiguous()",
            }
        if tensor.dim() > 2:
            first = tensor.dim() - 3
            forms["permuted"] = f"{{0}}.transpose({first}, {first + 1}).contiguous().transpose({first}, {first + 1})"
        if tensor.dim() == 4:
            forms["channels-last"] = "{0}.contiguous(memory_format=torch.channels_last)"
        for step, (form, expression) in enumerate(forms.items()):
            summary = f"a {'contiguous' if expression == '{0}.contiguous()' else form} {label}"
            edit = Edit(f"{{self}}.data = {expression}", [label])
            found.append((step, AwkwardInput("layout", summary, label, f"layout of {label}", [edit], rule="strict")))
    return [awkward for _, awkward in sorted(found, key=lambda each: each[0])]


def _varied(label: str, variant: int = 0) -> Edit:
    """Adds a ramp to a constant tensor. Seven variants take turns, so that a deep model's weights stay small."""
    ramp = f"torch.linspace(0.25, {0.75 + variant % 7 / 4}, {{self}}.numel(), device={{self}}.device)"
    return Edit(f"{{0}}.add_({ramp}.view({{self}}.shape))", [label])


def _may_take_other_strides(roles: ArgumentRoles, label: str) -> bool:
    argument, every = roles.inputs.arguments[label], roles.inputs.arguments.values()
    tensor, region = argument.tensor, argument.region
    is_buffer = region.is_output or (label in roles.got.written and label not in roles.read)
    is_scratch = is_buffer and label not in roles.filled
    is_aliased = sum(each.region is region for each in every) > 1
    # A forward pass has saved the others with the strides that they had.
    is_upstream = not tensor.requires_grad and any(
        not a.tensor.is_leaf and a.tensor.shape == tensor.shape for a in every
    )
    return (
        tensor.numel() > 1
        and not (is_scratch or is_aliased or is_coded(tensor.dtype))
        and (is_upstream or not roles.inputs.has_graph)
    )


def _of_data(label: str, tensor: torch.Tensor, has_signed: bool) -> Iterator[AwkwardInput]:
    def change(summary: str, group: str, statement: str, fallback: AwkwardInput | None = None) -> AwkwardInput:
        return AwkwardInput("values", summary, label, group, [Edit(statement, [label])], fallback=fallback)

    low, high = float(tensor.min()), float(tensor.max())
    peak, shift = max(high, -low), _SHIFTS.get(tensor.dtype, 1000)
    factor = float(f"{LARGE_PEAK / peak:.0e}")
    milder = change("large values", "magnitude", f"{{0}}.mul_({max(factor / 10, 2):g})")
    large = change("large values", "magnitude", f"{{0}}.mul_({max(factor, 4):g})", milder)
    small = change("small values", "zero", "{0}.mul_(0.001)")
    small.shrinks_result = True
    zeros = [change("all zeros", "zero", "{0}.zero_()")]
    if tensor.dim() > 1:
        zeros.insert(0, change("a row of zeros", "zero", f"{{0}}[{_first_row(tensor)}] = 0"))
    if has_signed and not low < 0 < high:
        # Beside signed data, one sign was chosen on purpose, as for a variance or a gate.
        if low >= 0:
            yield from (zeros[0], small)
        if low < 0 or high > 1:  # a gate or a probability must not grow
            yield large
        return
    yield from (large, zeros[0])
    if low >= 0:
        yield change("negative values", "sign", f"{{0}}.sub_({float(tensor.float().mean()):.2g})")
    yield change("all-negative values", "sign", "{0}.abs_().neg_()")
    yield small
    yield change("values far from zero", "magnitude", f"{{0}}.add_({shift})")
    yield change("very negative values", "magnitude", f"{{0}}.sub_({shift})")
    if tensor.dim():
        yield change("an outlier", "magnitude", f"{{0}}[..., -1] = {min(float(f'{500 * peak:.0e}'), 30_000):g}")
    if low < 0:
        yield change("all-positive values", "sign", "{0}.abs_()")
    further = 100 if tensor.dtype == torch.float16 else 1e4
    yield change("very large values", "magnitude", f"{{0}}.mul_({max(factor, 4) * further:g})")
    yield from zeros[1:]


def _of_labels(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    """For integers that name a column in each row of some scores."""
    ignored = roles.survey.ignored_label
    if ignored is None and -100 in roles.survey.numbers:
        ignored = -100
    for (label, labels), (name, scores) in itertools.product(_integers(roles).items(), roles.data.items()):
        if (
            labels.dim()
            and labels.numel() > 1
            and labels.shape == scores.shape[: labels.dim()]
            and scores.dim() > labels.dim()
        ):
            if ignored is not None and labels.dtype.is_signed:
                edit = Edit(f"{{0}}[..., ::4] = {ignored}", [label])
                yield AwkwardInput("values", "ignored labels", label, "ignored", [edit])
            if int(labels.max()) < scores.shape[-1] and scores.dim() == labels.dim() + 1:
                raised = "{0}.add_(10 * (torch.arange({self}.shape[-1], device={self}.device) == {1}[..., None]))"
                yield AwkwardInput("values", "confident predictions", name, "labels", [Edit(raised, [name, label])])


def _of_masks(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    for label, tensor in roles.read.items():
        row = f"{{0}}[{_first_row(tensor)}]" if tensor.dim() > 1 else "{0}[...]"
        is_float = tensor.is_floating_point() and tensor.element_size() > 1
        if is_float and is_distribution(tensor.detach()):
            edits = [Edit(f"{row} = 0", [label]), Edit(f"{{0}}[{_first_row(tensor, '0')}] = 1", [label])]
            yield AwkwardInput("values", "a probability of zero", label, "zero", edits)
        elif tensor.dtype == torch.bool:
            for value in ("False", "True"):  # either may mean masked
                yield AwkwardInput("values", "a wholly masked row", label, "mask", [Edit(f"{row} = {value}", [label])])
            if tensor.dim() > 1 and tensor.shape[-1] > 3:
                edits = [
                    Edit(f"{{0}}[..., :{tensor.shape[-1] * 3 // 4}] = False", [label]),
                    Edit("{0}[..., -1] = True", [label]),
                ]
                yield AwkwardInput("values", "a mask with left padding", label, "mask", edits)
        elif is_float and tensor.isneginf().any():
            yield AwkwardInput("values", "a wholly masked row", label, "mask", [Edit(f"{row} = -torch.inf", [label])])
        elif not tensor.is_complex() and tensor.element_size() > 1 and tensor.dim() > 1 and _is_binary(tensor):
            yield AwkwardInput("values", "a wholly masked row", label, "mask", [Edit(f"{row} = 0", [label])])


def _of_integers(roles: ArgumentRoles) -> Iterator[AwkwardInput]:
    """Most integers are indices or lengths, so they change only where the reference's ops show that it is valid."""
    ops = {name.rstrip("_") for name in roles.survey.ops}
    for label, tensor in roles.read.items():
        if tensor.dtype in (torch.int8, torch.uint8) and tensor.unique().numel() > 64:  # quantised, and no flags
            extreme = Edit(f"{{0}}.fill_({255 if tensor.dtype == torch.uint8 else -128})", [label])
            yield AwkwardInput("values", "extreme integers", label, "magnitude", [extreme])
    for label, tensor in _integers(roles).items():
        if ops & _SUMS_BY_INDEX and tensor.dim() and 1 < tensor.unique().numel() == tensor.numel():
            edit = Edit("{0}[1::2] = {0}[:1].clone()", [label])
            yield AwkwardInput("values", "repeated indices", label, "repeated", [edit], is_inspected=True)
        if _assigns_groups(roles, label):
            edit = Edit("{0}[1:] = {0}[:1].clone()", [label])
            yield AwkwardInput("values", "identical indices", label, "repeated", [edit])
        if ops & _FLOOR_DIVIDES and not roles.data and tensor.dtype.is_signed and int(tensor.min()) >= 0:
            yield AwkwardInput("values", "negative values", label, "sign", [Edit("{0}.neg_()", [label])])


def _assigns_groups(roles: ArgumentRoles, label: str) -> bool:
    """Whether it was drawn from a few values, as a token's expert is, and no other argument can be its counts."""
    tensor = roles.tensors[label]
    is_alone = all(each.is_floating_point() for name, each in roles.tensors.items() if name != label)
    has_few_values = 2 * tensor.unique().numel() <= tensor.numel()
    return has_few_values and is_alone and label in roles.redrawn and label not in roles.segment_lengths


def _integers(roles: ArgumentRoles) -> dict[str, torch.Tensor]:
    return {label: tensor for label, tensor in roles.read.items() if tensor.dtype in (torch.int32, torch.int64)}


def _is_binary(tensor: torch.Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _first_row(tensor: torch.Tensor, *within: str) -> str:
    return ", ".join([*["0"] * (tensor.dim() - 1), *within])
