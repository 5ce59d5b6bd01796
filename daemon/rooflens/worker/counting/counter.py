"""Runs a function once and counts the ops that torch dispatches. Work outside torch makes a count unknown."""

from __future__ import annotations

import collections
import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from rooflens.worker.counting.formulas import Cost, attention, cost_of
from rooflens.worker.counting.traffic import Traffic, reads_unknown_part
from rooflens.worker.devices.base import MatmulKind
from rooflens.worker.dispatch_mode import DispatchMode, eager
from rooflens.worker.inputs import Inputs
from rooflens.worker.tensors import is_dense, walk

# These methods expose a tensor's memory to code outside torch.
_ESCAPES = ("data_ptr", "numpy", "tolist")
_RAW_MEMORY = "it hands raw memory to code outside torch, as a Triton launch does"
_TORCH_LIBRARIES = ("aten", "prim", "prims")


@dataclass
class Count:
    flops: int | None = None
    matmul_flops: int | None = None
    bytes: int | None = None
    updated_bytes: int = 0
    written_bytes: int = 0
    matmul_dtype: torch.dtype | None = None
    mostly: MatmulKind = "matmul"
    unknown: str | None = None
    read: dict[str, int] | None = None  # bytes of each argument


def count(function: Callable[..., Any], inputs: Inputs) -> Count:
    ops = _Ops()
    # On a GPU, backward would otherwise run on a thread that the profile hook does not watch.
    with eager(), torch.autograd.set_multithreading_enabled(False), _Calls(ops), ops, _watch_raw_access(ops):
        result = inputs.bind(function)()
    outputs = [value for _, value in walk({"result": result}) if isinstance(value, torch.Tensor)]
    outputs += inputs.changed_grads().values()
    if ops.hidden is None and not all(map(is_dense, outputs)):
        ops.hidden = "the result is not a dense tensor"
    if ops.hidden is None:
        changed = [inputs.arguments[label].tensor for label in inputs.changed()]
        if not ops.seen or not all(map(ops.traffic.accounts_for, [*outputs, *changed])):
            ops.hidden = "the work is done outside torch's ops"
    if ops.hidden:
        return Count(unknown=ops.hidden)
    total, updated, written = ops.traffic.least_bytes(outputs)
    matmul_flops = sum(ops.matmul_flops.values())
    dtype = max(ops.matmul_flops, key=ops.matmul_flops.__getitem__, default=None)
    mostly: MatmulKind = ops.by_kind.most_common(1)[0][0] if ops.by_kind else "matmul"
    if mostly == "attention" and not ops.fused_attention:
        mostly = "matmul"
    read = {label: ops.traffic.bytes_read(argument.tensor) for label, argument in inputs.arguments.items()}
    if ops.without_formula:
        reason = f"there is no FLOP formula for {', '.join(sorted(ops.without_formula))}"
        return Count(None, None, total, updated, written, dtype, mostly, reason, read)
    return Count(matmul_flops + ops.other_flops, matmul_flops, total, updated, written, dtype, mostly, None, read)


class _Ops(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.traffic = Traffic()
        self.matmul_flops: collections.Counter[torch.dtype] = collections.Counter()
        self.other_flops = 0
        self.by_kind: collections.Counter[MatmulKind] = collections.Counter()
        self.fused_attention = False
        self.seen = False
        self.without_formula: set[str] = set()
        self.hidden: str | None = None
        self.inside_attention = False
        self.inside_op = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.inside_op and _is_composite(func):  # inference_mode does not decompose these
            with self:
                return func.decompose(*args, **kwargs)
        self.inside_op = True
        try:
            result = func(*args, **kwargs)
            self._record(func, args, kwargs, result)
        finally:
            self.inside_op = False
        return result

    def add(self, cost: Cost, kind: MatmulKind) -> None:
        self.other_flops += cost.other
        if cost.matmul and cost.dtype:
            self.matmul_flops[cost.dtype] += cost.matmul
            self.by_kind[kind] += cost.matmul

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, torch.Tensor)]
        if not tensors or self.hidden:
            return
        self.seen = True
        name = str(getattr(func, "overloadpacket", func))
        if func.namespace not in _TORCH_LIBRARIES:
            self.hidden = f"{name} is a custom op"
        elif not all(map(is_dense, tensors)):
            self.hidden = f"{name} works on sparse, nested or quantised tensors"
        else:
            named = {**dict(zip((argument.name for argument in func._schema.arguments), args)), **kwargs}
            if reads_unknown_part(func, named, result):
                self.hidden = f"{name} reads only a part of its input, which is not counted"
            self.traffic.record(func, named, result)
            cost = Cost() if self.inside_attention else cost_of(func, named, result)
            self.fused_attention |= "efficient_attention" in name
            if cost is None:
                self.without_formula.add(name)
            else:
                self.add(cost, "conv" if "convolution" in name else "attention" if "attention" in name else "matmul")


def _is_composite(func: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return func.namespace == "aten" and bool(torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key))


class _Calls(TorchFunctionMode):
    """Counts attention as one call, whichever ops a device decomposes it into."""

    def __init__(self, ops: _Ops) -> None:
        super().__init__()
        self._ops = ops

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name != "scaled_dot_product_attention":
            return func(*args, **kwargs)
        named = {
            **dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args)),
            **kwargs,
        }
        cost = attention(named)
        self._ops.add(cost, "attention")
        self._ops.inside_attention = True
        try:
            result = func(*args, **kwargs)
        finally:
            self._ops.inside_attention = False
        self._count_backward_whole(result, [value for value in named.values() if isinstance(value, torch.Tensor)], cost)
        return result

    def _count_backward_whole(self, result: torch.Tensor, operands: list[torch.Tensor], forward: Cost) -> None:
        ops = self._ops

        def enter(_: Any) -> None:
            ops.inside_attention = True

        def leave(*_: Any) -> None:
            ops.inside_attention = False

        if result.grad_fn is None:
            return
        result.grad_fn.register_prehook(lambda _: ops.add(forward._replace(matmul=2 * forward.matmul), "attention"))
        outside: set[Any] = {None, *(operand.grad_fn for operand in operands)}
        pending: list[Any] = [result.grad_fn]
        while pending:
            node = pending.pop()
            if node not in outside and not hasattr(node, "variable"):
                outside.add(node)
                node.register_prehook(enter)
                node.register_hook(leave)
                pending += [following for following, _ in node.next_functions]


@contextlib.contextmanager
def _watch_raw_access(ops: _Ops) -> Iterator[None]:
    """Detects work that bypasses torch's ops. A function mode cannot, because it is off during backward."""

    def profile(frame: types.FrameType, event: str, function: Any) -> None:
        if ops.inside_op or ops.hidden:
            return
        if event == "call" and frame.f_code.co_name == "__dlpack__":
            ops.hidden = _RAW_MEMORY
        elif event == "call" and frame.f_code.co_name == "replay" and "torch" in frame.f_code.co_filename:
            ops.hidden = "it replays a captured graph"
        elif event == "c_call":
            owner, module = getattr(function, "__self__", None), str(getattr(function, "__module__", None))
            is_pybind = type(owner).__name__ == "PyCapsule" or "pybind11" in type(owner).__name__
            if is_pybind and module.partition(".")[0] not in ("torch", "optree", "None"):
                ops.hidden = f"it calls the native extension {module}"
            # Reading a few lengths or offsets does not count as work.
            elif isinstance(owner, torch.Tensor) and function.__name__ in _ESCAPES and owner.numel() > 64:
                ops.hidden = _RAW_MEMORY

    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(before if callable(before) else None)
