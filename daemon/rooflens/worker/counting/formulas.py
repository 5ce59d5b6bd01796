"""FLOPs of one aten op.

A multiply-add counts as two. Any other elementwise function counts as one per result, however costly it is, and a
reduction as one per element read. Moving, selecting and converting data count as zero.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves


class Cost(NamedTuple):
    matmul: int = 0  # those that a matrix unit could do
    other: int = 0
    dtype: torch.dtype | None = None  # of the matmul's operands


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FREE = _names("""
    _local_scalar_dense _reshape_alias _to_copy _unsafe_index _unsafe_view alias arange as_strided_scatter
    bernoulli cat channel_shuffle clone col2im complex constant_pad_nd copy detach diag_embed
    diagonal_backward diagonal_scatter embedding empty empty_like empty_permuted empty_strided eye fill
    flip full full_like gather im2col index index_copy index_fill index_select lift_fresh lift_fresh_copy
    linspace masked_fill masked_scatter masked_select new_empty new_empty_strided new_full new_ones
    new_zeros nonzero normal ones ones_like pixel_shuffle pixel_unshuffle rand rand_like randint randn
    randn_like random randperm reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d resize roll scalar_tensor select_backward
    select_scatter set slice_backward slice_scatter squeeze stack t take transpose tril triu
    unfold_backward uniform unsqueeze upsample_nearest1d upsample_nearest2d upsample_nearest3d where zero
    zeros zeros_like _assert_async _assert_tensor_metadata _pin_memory is_pinned is_same_size
    record_stream
""")

# FLOPs for each element of the op's largest operand. The fused ops cost what their steps would.
_PER_ELEMENT = {
    **dict.fromkeys(
        _names("""
            all amax amin any argmax argmin count_nonzero cumprod cumsum cummax cummin equal max mean min
            nansum prod sum trace floor_divide hardswish hardswish_backward hardsigmoid
            hardsigmoid_backward hardtanh hardtanh_backward elu_backward leaky_relu leaky_relu_backward
            softplus_backward mish_backward gelu_backward silu_backward log_sigmoid_forward
            log_sigmoid_backward _prelu_kernel glu glu_backward polar rsub native_dropout
            native_dropout_backward _adaptive_avg_pool2d _adaptive_avg_pool3d
            _adaptive_avg_pool2d_backward adaptive_max_pool2d avg_pool2d_backward
        """),
        1,
    ),
    **dict.fromkeys(_names("addcdiv addcmul lerp"), 3),
    **dict.fromkeys(_names("aminmax linalg_vector_norm norm"), 2),
    **dict.fromkeys(_names("mse_loss mse_loss_backward smooth_l1_loss huber_loss"), 3),
    **dict.fromkeys(_names("logsumexp std std_mean var var_mean"), 4),
    **dict.fromkeys(_names("_log_softmax _safe_softmax _softmax"), 5),
    **dict.fromkeys(_names("_log_softmax_backward_data _softmax_backward_data _fused_rms_norm"), 4),
    "_fused_rms_norm_backward": 9,
    **dict.fromkeys(_names("binary_cross_entropy binary_cross_entropy_with_logits upsample_bilinear2d"), 7),
}
_NORMS = _names("""
    native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm
    _native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_with_update
    _batch_norm_no_update
""")
_NORM_BACKWARD_FLOPS = 12
# One addition for each element of this argument.
_ACCUMULATIONS = {
    "index_add": "source",
    "scatter_add": "index",
    "scatter_reduce": "index",
    "embedding_dense_backward": "grad_output",
    "nll_loss_forward": "target",
    "nll_loss_backward": "target",
    "nll_loss2d_forward": "target",
    "nll_loss2d_backward": "target",
    "max_pool2d_with_indices_backward": "grad_output",
    "bincount": "self",
}
# The two operands, and what is added to their product.
_PRODUCTS = {
    **dict.fromkeys(_names("mm bmm _int_mm _scaled_mm _scaled_mm_v2"), ("self", "mat2", None)),
    **dict.fromkeys(_names("addmm _addmm_activation"), ("mat1", "mat2", "self")),
    **dict.fromkeys(_names("baddbmm addbmm"), ("batch1", "batch2", "self")),
    "mv": ("self", "vec", None),
    "addmv": ("mat", "vec", "self"),
    "dot": ("self", "tensor", None),
    "vdot": ("self", "other", None),
    "linear": ("input", "weight", "bias"),
}


def base_name(func: Any) -> str:
    """The op's name without its variant: the same for `add`, `add_` and `add.out`."""
    name = str(func.overloadpacket.__name__)
    return name if name.endswith("__") else name.removesuffix("_")


def cost_of(func: Any, named: dict[str, Any], result: Any) -> Cost | None:
    """The FLOPs of one op, or None if it has no formula."""
    name = base_name(func)
    outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    operands = [leaf for leaf in tree_leaves(named) if isinstance(leaf, torch.Tensor)]
    if func.is_view or name in _FREE or func.namespace == "prim":
        return Cost()
    if name in _PRODUCTS:
        return _product(name, named, outputs[0])
    if "scaled_dot_product" in name and "query" in named:
        forward = attention(named)
        return forward._replace(matmul=2 * forward.matmul) if "backward" in name else forward
    if name in ("convolution", "_convolution", "convolution_backward"):
        return _convolution(named, outputs)
    if name in ("index_put", "_index_put_impl", "scatter"):
        source = named.get("values", named.get("index"))
        return Cost(
            other=source.numel() if source is not None and (named.get("accumulate") or "reduce" in named) else 0
        )
    if name in _ACCUMULATIONS:
        return Cost(other=named[_ACCUMULATIONS[name]].numel())
    if name in _NORMS:
        affine = sum(named.get(key) is not None for key in ("weight", "bias"))
        running = named.get("training") is False or "_no_" in name
        return Cost(other=named["input"].numel() * ((2 if running else 5) + affine))
    largest = max((tensor.numel() for tensor in operands + outputs), default=0)
    if name.removesuffix("_backward") in _NORMS or name == "batch_norm_backward":
        return Cost(other=largest * _NORM_BACKWARD_FLOPS)
    if name in ("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d"):
        window = named["kernel_size"]
        return Cost(
            other=outputs[0].numel()
            * (math.prod(window) if len(window) > 1 else window[0] ** (3 if "3d" in name else 2))
        )
    if any(tensor.is_complex() for tensor in operands):
        return Cost(other=largest * (6 if name == "mul" else 2)) if name in ("add", "sub", "mul", "sum") else None
    if name.startswith("_foreach_") and _is_pointwise(name.removeprefix("_foreach_")):
        name, largest = name.removeprefix("_foreach_"), sum(tensor.numel() for tensor in named["self"])
    if name in ("add", "sub"):
        return Cost(other=largest * (1 if named.get("alpha", 1) == 1 else 2))
    if name in _PER_ELEMENT:
        return Cost(other=largest * _PER_ELEMENT[name])
    return Cost(other=largest) if _is_pointwise(name) else None


def attention(named: dict[str, Any]) -> Cost:
    """The FLOPs of attention's two matmuls, minus causally masked pairs. By convention, softmax is not counted."""
    query, key, value = named["query"], named["key"], named["value"]
    queries, keys = query.shape[-2], key.shape[-2]
    pairs = queries * keys
    if named.get("is_causal"):
        triangle = min(queries, keys)
        pairs = triangle * (triangle + 1) // 2 + (queries - triangle) * keys
    heads = max(math.prod(query.shape[:-2]), math.prod(key.shape[:-2]))
    return Cost(2 * heads * pairs * (query.shape[-1] + value.shape[-1]), dtype=query.dtype)


def _product(name: str, named: dict[str, Any], output: torch.Tensor) -> Cost:
    left_key, right_key, added_key = _PRODUCTS[name]
    left, right = named.get(left_key, named.get("self")), named[right_key]
    assert left is not None
    columns = 1 if right.dim() == 1 else right.shape[0 if name == "linear" else -1]
    packed = 2 if str(left.dtype).endswith("_x2") else 1  # two 4-bit values in each element
    flops = (8 if left.is_complex() else 2) * packed * left.numel() * columns
    adds = added_key is not None and named.get(added_key) is not None and named.get("beta", 1) != 0
    return Cost(flops, output.numel() if adds else 0, left.dtype)


def _convolution(named: dict[str, Any], outputs: list[torch.Tensor]) -> Cost:
    weight = named["weight"]
    output = named["grad_output"] if "grad_output" in named else outputs[0]
    # Each output element (each input element, if transposed) is multiplied with one whole filter.
    one_pass = 2 * (named["input"] if named["transposed"] else output).numel() * math.prod(weight.shape[1:])
    *passes, bias = named.get("output_mask", (True, named.get("bias") is not None))
    return Cost(one_pass * sum(passes), output.numel() * bias, weight.dtype)


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    return packet is not None and any(torch.Tag.pointwise in getattr(packet, o).tags for o in packet.overloads())
