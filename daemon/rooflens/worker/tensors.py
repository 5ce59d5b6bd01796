"""Finding tensors inside arguments, and looking at their bits."""

from __future__ import annotations

import dataclasses
import gc
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from rooflens.worker.failures import UsageError

MAX_NESTING = 64
MAX_VALUES = 1_000_000

_SAME_SIZE_INTEGER = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.Tensor)


def walk(values: Mapping[str, Any], is_opaque: Callable[[Any], bool] | None = None) -> Iterator[tuple[str, Any]]:
    """Every object reachable from `values`, once, with the expression that reaches it."""
    seen: set[int] = set()
    pending = [(label, value, 0) for label, value in reversed(list(values.items()))]
    while pending:
        label, value, depth = pending.pop()
        if not isinstance(value, (int, float, str, type(None))):
            if id(value) in seen:
                continue
            seen.add(id(value))
        if depth > MAX_NESTING or len(pending) + len(seen) > MAX_VALUES:
            raise UsageError(
                f"The arguments nest more than {MAX_NESTING} deep or hold more than {MAX_VALUES:,} objects. "
                "Pass bulk data as tensors."
            )
        yield label, value
        if not (is_opaque and is_opaque(value)):
            pending += [(label + step, child, depth + 1) for step, child in reversed(_children(value))]


def _children(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, (tuple, list)):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, torch.nn.Module):
        plain = [(name, item) for name, item in vars(value).items() if isinstance(item, torch.Tensor)]
        return [(f".{name}", item) for name, item in (*value.named_parameters(), *value.named_buffers(), *plain)]
    if isinstance(value, _OPAQUE):
        return []
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return [(f".{name}", item) for name, item in getattr(value, "__dict__", {}).items()]


def as_tensor(value: Any) -> torch.Tensor | None:
    """A tensor, or a NumPy array as a tensor over the same memory."""
    if isinstance(value, torch.Tensor):
        return value
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray) and value.flags.writeable:
        try:
            return torch.from_numpy(value)
        except (TypeError, ValueError):
            return None
    return None


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary strided view of memory."""
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta or hasattr(tensor, "__tensor_flatten__")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (special or is_wrapper)


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def is_sole_owner(tensor: torch.Tensor) -> bool:
    """Whether no other tensor has its storage, and torch allocated that."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable()) and torch._C._storage_Use_Count(storage._cdata) == 2  # `storage` is the other


def view_of(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    """A view with a version counter of its own, so that writing through it upsets no autograd graph.

    `layout` is offset, size and stride. Without it the view is flat and whole.
    """
    view = torch.empty(0, dtype=dtype, device=storage.device)
    return view.set_(storage, *(layout or (0, (storage.nbytes() // view.element_size(),), (1,))))


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    if (left.shape, left.dtype, left.device) != (right.shape, right.dtype, right.device):
        return False
    return torch.equal(bits_of(left), bits_of(right))


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.resolve_neg().view(_SAME_SIZE_INTEGER[real.element_size()])


def live_tensors() -> list[torch.Tensor]:
    """Those made since the job began: all before is frozen out of the collector's sight."""
    return [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor) and _has_memory(item)]


def _has_memory(tensor: torch.Tensor) -> bool:
    """Not so the stand-ins that torch.compile and torch.func trace with, which outlive their use."""
    try:
        return is_dense(tensor) and tensor.untyped_storage().device.type != "meta" and storage_key(tensor) != 0
    except RuntimeError:
        return False


def trainable(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_constant(tensor: torch.Tensor) -> bool:
    """Whether all its elements are equal."""
    values = tensor.detach()
    if not values.numel():
        return True
    first = values[(slice(1),) * values.dim()].expand_as(values)
    return same_bits(values, first) or (values.element_size() > 1 and torch.equal(values, first))
