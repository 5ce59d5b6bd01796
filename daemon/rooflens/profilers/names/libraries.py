"""Tells which library a kernel belongs to from its name, and says "unknown" where the name does not show it."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from rooflens.profilers.names.symbols import Symbol, parse

UNKNOWN = "unknown"


class _Rule(NamedTuple):
    """A naming rule for one library. Every pattern that is given must match."""

    library: str
    namespace: str | None = None  # from the outermost one, in whole names; "" is none
    function: str | None = None  # from its start
    arguments: str | None = None  # anywhere


_ARCH = r"(?:fermi|kepler|maxwell|pascal|volta|turing|ampere|ada|hopper|blackwell)"
_SM = r"sm\d{2,3}[a-z]?"
# ncu keeps the innermost namespace, the outermost or none, depending on its version.
_ATEN_INNER = "|native|sbtopk|mbtopk"
_CUDNN_INNER = "|cnn|ops|detail|winograd|winograd_nonfused|engines_precompiled"

# The first match wins. Libraries bundle copies of each other, so each comes before those that it bundles. A function
# name that a user might also choose counts only with the library's own types among its arguments.
_RULES = (
    _Rule("cuDNN", r"cudnn|(?:cutlass|xmma|cask)\w*_cudnn(?:_infer|_train)?|cudnn_(?:infer|train)"),
    _Rule("cuBLAS", r"cublas(?:Lt)?|(?:cutlass|xmma|cask)\w*_cublas(?:Lt)?|internal::gemvx"),
    _Rule("FlashAttention", "(?:pytorch_|vllm_)?flash", r"flash_(?:fwd|bwd)_|prepare_varlen_num_blocks"),
    _Rule("FlashAttention", None, r"flash_(?:fwd|bwd)_", r"Flash_(?:fwd_|bwd_)?kernel_traits|Flash_(?:fwd|bwd)_params"),
    _Rule(
        "FlashAttention", "", r"flash_fwd_splitkv_(?:combine_)?kernel$|flash_bwd_(?:dq_dk_dv_loop|dot_do_o)\w*_kernel$"
    ),
    _Rule("FlashAttention", "|cutlass", "device_kernel$", r"FlashAttn(?:Fwd|Bwd)"),
    _Rule("FlashAttention", "", r"kernel_cutlass_\w*?flash_attn_?cute"),
    _Rule("CUB", r"cub|CUB_\d\w*|at_cuda_detail"),
    _Rule("ATen", "at"),
    _Rule("FlashInfer", "cutlass", "device_kernel$", r"^(?:<|IN10)flashinfer"),
    _Rule("CUTLASS", "cutlass"),
    _Rule("Composable Kernel", "ck|ck_tile"),
    _Rule("AITER", "aiter"),
    _Rule("FlashInfer", "flashinfer"),
    _Rule("vLLM", "vllm"),
    _Rule("TensorRT-LLM", "tensorrt_llm"),
    _Rule("Transformer Engine", "transformer_engine"),
    _Rule("DeepGEMM", "deep_gemm"),
    _Rule("FBGEMM", "fbgemm_gpu"),
    _Rule("Thrust", r"thrust|THRUST_\d\w*"),
    _Rule("rocPRIM", r"rocprim|ROCPRIM_\d\w*"),
    _Rule("rocSOLVER", "rocsolver"),
    _Rule("MIOpen", "miopen"),
    # Generated kernels and collectives.
    _Rule("Inductor", "", r"triton_(?:poi|red|per|tem|for|spl|unk|mix)_(?:fused|\d)|triton_(?:_\d\w*)?$"),
    _Rule("Triton", "", r"\w+_0d1d[\ddec]{0,200}$", "^$"),  # Triton 2 appended a code for each argument
    _Rule("Triton", "", r"triton_|_(?:p_)?matmul_ogs_[NT]{3}_", "^$"),
    _Rule("RCCL", "", r"rccl[A-Z]\w*Kernel|mscclKernel_"),
    _Rule(
        "NCCL",
        "",
        r"nccl(?:Dev|Symk?Dev)?Kernel(?:Debug)?(?:_|$)|nccl(?:AllReduce|AllGather|Broadcast|Reduce|SendRecv)\w*Kernel",
    ),
    _Rule("HIP runtime", "", "__amd_rocclr_"),
    # NVIDIA's libraries share generators, and newer versions mark the library at the start or end of the name.
    _Rule("TensorRT", "", rf"trt_{_ARCH}_|{_SM}_xmma_\w*_trt$"),
    _Rule("cuDNN", "", rf"_\dx_cudnn_|cudnn_(?:generated|infer|train|{_ARCH})_|{_ARCH}_(?:\w*_)?[sdhczi]\d*cudnn"),
    _Rule("cuDNN", "", rf"(?:{_SM}_|cutlass)\w*_cudnn(?:_infer|_train)?$"),
    _Rule("cuBLAS", "", rf"(?:{_SM}_|cutlass)\w*_cublas(?:[lL]t)?$"),
    _Rule("cuDNN", "", rf"{_SM}_xmma_(?:fprop|dgrad|wgrad)_"),
    _Rule(
        "cuDNN",
        _CUDNN_INNER,
        r"bn_(?:fw|bw)_(?:\w*_)?1C11_|(?:implicit|explicit|precomputed)_convolve(?:Nd)?_[sdh]gemm$"
        r"|[dw]grad(?:2d)?_(?:alg\d(?:_1)?|engine)(?:_engine\w*)?$|winograd(?:Forward|Wgrad)(?:Data|Filter|Output|Delta)\dx\d"
        r"|generateWinogradTilesKernel$|fft[12]d_(?:r2c|c2r)_\d+(?:x\d+)?$|pooling_(?:fw_4d_kernel|bw_kernel_(?:max|avg))",
    ),
    _Rule("cuDNN", _CUDNN_INNER, None, r"cudnn(?:Tensor(?:4d)?Struct|KernelDataType_t|ConvolutionStruct)"),
    _Rule(
        "cuBLAS",
        "",
        rf"nvjet_|{_SM}_xmma_gemm_|{_ARCH}_(?:(?:fp16|bf16|int8|int32)_)?[sdhczi]\d*gemm(?:Ex)?_(?:\w*_)?\d+x\d+_",
    ),
    _Rule(
        "cuBLAS",
        "|internal|gemvx",
        None,
        r"cublas(?:Gemv|SplitK|Dot|Axpy|Scal|Nrm2|Copy|Trsm|Transpose)\w{0,40}Params|cublasGemvTensor",
    ),
    _Rule(
        "cuBLAS", "", r"gemv2[NT]_kernel|gemvNSP_kernel$|gemmSN_[NT]{2}_kernel|gemmk1_kernel$|[sd]gemm_largek_lds64$"
    ),
    _Rule(
        "CUTLASS",
        "",
        rf"cutlass3x_{_SM}_|cutlass_(?:\d+_)?(?:simt|wmma|tensorop)_[a-z]\w*\dx\d|kernel_cutlass_|fmha_cutlass[FB]_",
    ),
    _Rule("CUTLASS", "", r"Kernel2?$", r"^<cutlass_\d+_(?:simt|wmma|tensorop)_"),
    # Tensile, which generates the kernels of both BLAS libraries, names them by their index notation.
    _Rule("hipBLASLt", "", r"Custom_Cijk_"),
    _Rule("rocBLAS/hipBLASLt", "", r"[CD]ijk_[A-Z]"),
    _Rule("rocBLAS", "", r"rocblas_\w*(?:kernel|device)"),
    _Rule(
        "MIOpen",
        "",
        r"MIOpen[A-Z]|miopen(?:Sp3Asm|GcnAsm|_)|igemm_(?:fwd|bwd|wrw)_gtc|naive_conv_(?:\w*_)?(?:fwd|bwd|wrw)_n(?:cd?hw|d?hwc)_"
        r"|SubTensorOpWith\w+\dd$|Op\ddTensor(?:Lite|Generic|Squash)$|Im\dd2Col|Col2Im\ddU?$|mlo(?:Pooling|LRN)"
        r"|batched_transpose_\d+x\d+_(?:\w*_)?(?:dword|half|byte)$|transpose_(?:NCHW2CNHW|CNHW2NCHW|NCHW2Vec|packed_MN2NM)",
    ),
    # Families that are outside their library's namespace, or whose namespace the profiler dropped.
    _Rule("TensorRT-LLM", "", r"fmhaSm\d+[af]?Kernel_Qkv"),
    _Rule("FlashInfer", "", r"(?:Batch|Single)(?:Decode|Prefill)With(?:Paged|Ragged)?KVCacheKernel"),
    _Rule(
        "CUB",
        "",
        r"Device(?:RadixSort|Scan|Reduce|Select|MergeSort|SegmentedRadixSort|Compact)\w*Kernel$",
        "Policy|TileState",
    ),
    _Rule(
        "ATen",
        _ATEN_INNER,
        r"(?:vectorized(?:_templated)?|unrolled|index)_elementwise_kernel|elementwise_kernel_(?:with_index|manual_unroll)$"
        r"|distribution_elementwise_grid_stride_kernel$|CatArrayBatchedCopy|cunn_[A-Z]"
        r"|indexSelect(?:Small|Large)Index$|kernelPointwiseApply\d$|(?:RowwiseMoments|LayerNormForward)CUDAKernel$"
        r"|batch_norm_(?:collect_statistics|transform_input)_(?:channels_last_)?kernel$",
    ),
    _Rule("ATen", _ATEN_INNER, r"softmax_warp_(?:forward|backward)$|max_pool_(?:for|back)ward_n(?:chw|hwc)$", "^[<I]"),
    _Rule("ATen", _ATEN_INNER, r"vectorized_(?:layer_norm|gather)_kernel$", "^[<I]"),
    _Rule("ATen", _ATEN_INNER, r"(?:elementwise|reduce)_kernel$", r"gpu_kernel_impl|ReduceOp<"),
)

_OPS_OF_ONE_LIBRARY = {
    "cuDNN": ("aten::cudnn_", "aten::_cudnn_", "aten::_scaled_dot_product_cudnn_"),
    "MIOpen": ("aten::miopen_",),
}


def library(kernel_name: str) -> str:
    symbol = parse(kernel_name)
    return next((rule.library for rule in _RULES if _matches(rule, symbol)), UNKNOWN)


def library_in_context(
    kernel_name: str, *, is_amd: bool, launched_by: Collection[str | None] = (), is_triton: bool = False
) -> str:
    """Identifies the library using the profile too. `launched_by` names every launching op, with None for no op."""
    named = library(kernel_name)
    if named == "NCCL" and is_amd:  # RCCL keeps NCCL's names
        return "RCCL"
    if named != UNKNOWN:
        return named
    if is_triton:
        return "Triton"
    for owner, prefixes in _OPS_OF_ONE_LIBRARY.items():
        if launched_by and all(op is not None and op.startswith(prefixes) for op in launched_by):
            return owner
    return UNKNOWN


def _matches(rule: _Rule, symbol: Symbol) -> bool:
    scope = "::".join(symbol.namespaces) + "::"
    return bool(
        (rule.namespace is None or re.match(f"(?:{rule.namespace})::", scope))
        and (rule.function is None or re.match(rule.function, symbol.function))
        and (rule.arguments is None or re.search(rule.arguments, symbol.arguments))
    )
