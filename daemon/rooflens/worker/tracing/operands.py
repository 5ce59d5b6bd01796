"""Makes an expression's function and its tensors."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rooflens.worker.dispatch_mode import DispatchMode
from rooflens.worker.failures import UsageError
from rooflens.worker.inputs import seed_everything
from rooflens.worker.protocol import BUILD_MODULE, Operand
from rooflens.worker.tensors import storage_key

PLAIN_INTEGERS = (1, 100)  # the range of integer operands that are not indices: small, and safe to divide by

_FACTORY = re.compile(r"torch\.(rand|zeros|ones|arange|empty|eye|full|tensor|linspace|tri[lu]_indices)")
_KEEPS_VALUES = ("_to_copy", "clone", "repeat", "cat", "stack", "flip")


def as_function(code: str, operands: list[Operand], device: torch.device) -> Callable[..., Any]:
    """Evaluates `code` to a function of the operands."""
    dtype = next((each for each in map(_dtype, operands) if each.is_floating_point), None)

    def ready(module: Any) -> Any:
        return module.to(device=device, dtype=dtype).requires_grad_(takes_gradients(code))

    if device.type != "cpu" and _FACTORY.search(code):
        torch.set_default_device(device)
    names = {"torch": torch, "F": torch.nn.functional, "nn": torch.nn, "math": math, "__name__": "expression"}
    function: Callable[..., Any] = eval(compile(code, "<expression>", "eval"), {**names, BUILD_MODULE: ready})
    return function


def takes_gradients(code: str) -> bool:
    return re.search(r"\.(backward|grad)\(", code) is not None


def make_tensors(
    operands: list[Operand], function: Callable[..., Any], device: torch.device, free_bytes: int
) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Creates the operands' tensors, and a description of each one's contents."""
    dtypes = {operand.name: _dtype(operand) for operand in operands}
    needed = sum(math.prod(operand.shape) * dtypes[operand.name].itemsize for operand in operands)
    if 2 * needed > free_bytes:
        raise UsageError(
            f"The tensors take {needed / 1e9:,.1f} GB, and a copy is kept to restore them from, "
            f"but {device} has {free_bytes / 1e9:,.1f} GB free. Use smaller shapes."
        )
    seed_everything(0)
    tensors = {operand.name: _random(operand.shape, dtypes[operand.name], device) for operand in operands}
    integers = [operand for operand in operands if _is_integer(dtypes[operand.name])]
    unbounded = {operand.name: tensors[operand.name] for operand in integers if operand.below is None}
    bounds = _index_bounds(function, tensors, unbounded) if unbounded else {}
    values = {name: ", half true" for name, dtype in dtypes.items() if dtype == torch.bool}
    for operand in integers:
        below = operand.below or bounds.get(operand.name)
        low, high = (0, min(below, torch.iinfo(dtypes[operand.name]).max)) if below else PLAIN_INTEGERS
        tensors[operand.name].random_(low, high)
        values[operand.name] = f", from {low} to {high - 1:,}"
    return tensors, [f"{each.name}: {each.dtype}{each.shape}{values.get(each.name, '')}" for each in operands]


def _dtype(operand: Operand) -> torch.dtype:
    dtype = getattr(torch, operand.dtype or "", None)
    if not isinstance(dtype, torch.dtype):
        raise UsageError(f"torch {torch.__version__} has no dtype {operand.dtype}. Choose another for {operand.name}.")
    return dtype


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


def _random(shape: list[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if _is_integer(dtype):
        return torch.zeros(shape, dtype=dtype, device=device)
    if dtype == torch.bool:
        return torch.empty(shape, dtype=dtype, device=device).bernoulli_()
    return torch.randn(shape, dtype=torch.float16 if dtype.itemsize == 1 else dtype, device=device).to(dtype)


def _index_bounds(
    function: Callable[..., Any], tensors: dict[str, torch.Tensor], integers: dict[str, torch.Tensor]
) -> dict[str, int]:
    """Finds the size of the dimension that each integer operand indexes, from one call with zeros.

    Indices that span the whole dimension give realistic memory traffic.
    """
    watch = _IndexUse(integers)
    copies = [tensor if name in integers else tensor.clone() for name, tensor in tensors.items()]
    with contextlib.suppress(Exception), watch:  # the real call reports what is wrong
        function(*copies)
    return watch.bounds


class _IndexUse(DispatchMode):
    def __init__(self, integers: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.bounds: dict[str, int] = {}
        self._origins = {storage_key(tensor): {name} for name, tensor in integers.items()}
        self._alive: list[torch.Tensor] = []  # stops a later tensor from reusing a recorded address

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {**dict(zip((argument.name for argument in func._schema.arguments), args)), **(kwargs or {})}
        for index, size in _indexed(func.overloadpacket.__name__, named):
            for name in self._origins.get(storage_key(index), ()):
                self.bounds[name] = min(size, self.bounds.get(name, size))
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in _KEEPS_VALUES:
            sources = args[0] if isinstance(args[0], (list, tuple)) else args[:1]
            self._origins[storage_key(result)] = {
                n for each in sources for n in self._origins.get(storage_key(each), ())
            }
            self._alive.append(result)
        return result


def _indexed(op: str, named: dict[str, Any]) -> Iterator[tuple[torch.Tensor, int]]:
    """Each index tensor of this op, with the size of the dimension that it picks from."""
    source: Any = named.get("self")
    if "embedding" in op and "weight" in named:
        yield named["indices"], len(named["weight"])
    elif op.startswith("nll_loss"):
        yield named["target"], source.shape[min(1, source.dim() - 1)]
    elif isinstance(named.get("indices"), (list, tuple)):
        yield from ((index, size) for index, size in zip(named["indices"], source.shape) if index is not None)
    elif isinstance(named.get("index"), torch.Tensor) and source is not None:
        yield named["index"], source.shape[named["dim"]] if "dim" in named and source.dim() else source.numel()
