import csv
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.traces import PROFILES, needs_profiles
from rooflens.profilers.names.libraries import library, library_in_context

NAMES = {
    "cuBLAS": [
        "turing_fp16_s1688gemm_fp16_256x128_ldg8_f2f_tn",
        "ampere_bf16_s16816gemm_bf16_128x256_ldg8_f2f_stages_64x3_nn",
        "maxwell_dgemm_64x64_nt",
        "nvjet_sm90_hsh_256x128_64x4_1x2_h_bz_coopA_NNT",
        "sm80_xmma_gemm_f64f64_f64f64_f64_nt_n_tilesize32x32x16",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, __half, _",
        "void gemv2T_kernel_val<int, int, float, 128>(float)",
    ],
    "cuDNN": [
        "turing_h1688cudnn_128x128_ldg8_relu_exp_small_nhwc_tn_v1",
        "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16",
        "cudnn_train_turing_scudnn_128x32_stridedB_small_nn_v1",
        "sm86_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc",
        "sm90_xmma_gemm_f16f16_tilesize64x64x64_execute_kernel__5x_cudnn",
        "_ZN17cutlass__5x_cudnn6KernelI4ConvEEvNT_6ParamsE",
        "void nhwcAddPaddingKernel<__half, (cudnnKernelDataType_t)0>(int)",
    ],
    "TensorRT": ["sm80_xmma_fprop_implicit_gemm_f16f16_execute_kernel_trt"],
    "CUTLASS": [
        "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<at::Half>>(Params)",
        "void Kernel2<cutlass_75_tensorop_f16_s1688gemm_f16_64x64_nn_align8>(Params)",
    ],
    "FlashAttention": [
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<int>>>(Params)",
        "_ZN5flash16flash_fwd_kernelI23Flash_fwd_kernel_traitsILi64EEEEv",
        "void flash_bwd_convert_dq_kernel<Flash_bwd_kernel_traits<64, cutlass::half_t>>(Flash_bwd_params, int)",
    ],
    "ATen": [
        "void at::native::(anonymous namespace)::any_name<cutlass::half_t, cudnnTensorStruct>(int)",
        "_ZN2at6native12_GLOBAL__N_18any_nameIfEEvPT_.kd",
        "void vectorized_elementwise_kernel<4, FillFunctor<float>, array<char *, 1>>(int, T2, T3)",
        "void native::reduce_kernel<256, 2, native::ReduceOp<double>>(T3)",
        "void unnamed>::softmax_warp_backward<double, 3>(T2 *)",
    ],
    "Inductor": [
        "triton_per_fused_sum_4",
        "triton_tem_fused_mm_0.kd",
        "triton_poi_fused_relu_2 [clone .kd]",
        "triton_",
    ],
    "Triton": ["layer_norm_0d1d2d3de4c", "triton_mm"],
    "NCCL": ["ncclDevKernel_SendRecv(ncclDevComm*)", "_Z25ncclDevKernel_Reduce_RINGP11ncclDevComm"],
    "RCCL": ["void rcclGenericKernel<2, false>(ncclDevComm*)"],
    "rocBLAS/hipBLASLt": ["Cijk_Alik_Bjlk_HHS_BH_MT128x128x32.kd"],
    "rocBLAS": ["void rocblas_gemvn_kernel<64, 16, float>(int)"],
    "MIOpen": ["MIOpenBatchNormFwdTrainSpatial.kd", "miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1", "Im2d2Col_v2"],
    "Composable Kernel": ["void ck::kernel_gemm_xdl_cshuffle_v3<int>(Argument)", "_ZN7ck_tile6kentryILi256EEEvv"],
    "CUB": ["void cub::CUB_200500_900_NS::DeviceReduceKernel<at::Half>(int)"],
    "vLLM": ["std::enable_if<(((4)>(0)))&&vllm::_has<float>::exists, void>::type vllm::any_name<float, 4>(float*)"],
    "unknown": [
        "my_gemm_kernel",
        "softmax_kernel",
        "flash_attn_v2_mine",
        "flash_fwd_kernel",
        "flash::my_attention(float*)",
        "sgemm_naive",
        "ampere_sgemm_mine",
        "transpose",
        "batched_transpose",
        "cutlass_style_gemm",
        "faster_than_cublas",
        "beats_cudnn::conv(float*)",
        "nccl_like_allreduce",
        "void reduce_kernel<256>(float*)",
        "void elementwise_kernel<float>(float*)",
        "void mine<cutlass::half_t, at::native::Op>(at::PackedTensorAccessor32<float, 2>)",
        "void mine::at::kernel(float*)",
        "_Z4mineN2at6TensorE",
        "_ZN999",
        "",
    ],
}


@pytest.mark.parametrize(("name", "expected"), [(name, owner) for owner, names in NAMES.items() for name in names])
def test_a_name_gives_its_library(name, expected):
    assert library(name) == expected


@needs_profiles
def test_model_labelled_names_get_their_library_and_none_gets_another():
    ours = {
        "ATen native": {"ATen"},
        "cuBLAS/cuBLASLt": {"cuBLAS"},
        "NCCL/RCCL": {"NCCL", "RCCL"},
        "Triton/Inductor": {"Triton", "Inductor"},
        "rocBLAS/hipBLASLt Tensile": {"rocBLAS/hipBLASLt"},
        "user code": {"unknown"},
    }
    right = []
    with (PROFILES / "kernel_names.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            label, found = row["library_model_labelled"], library(row["kernel_name"])
            accepted = ours.get(label, {label})
            assert found in accepted | {"unknown"}, row["kernel_name"]
            if row["confidence"] == "high":
                right.append(found in accepted)
    assert sum(right) >= 0.95 * len(right) > 0


@pytest.mark.parametrize(
    ("name", "context", "expected"),
    [
        ("ncclKernel_SendRecv", {"is_amd": True}, "RCCL"),
        ("mine", {"is_triton": True}, "Triton"),
        ("triton_poi_fused_abs_1", {"is_triton": True}, "Inductor"),
        ("helper", {"launched_by": ["aten::cudnn_convolution"]}, "cuDNN"),
        ("helper", {"launched_by": ["aten::cudnn_convolution", None]}, "unknown"),
        ("helper", {"launched_by": ["aten::cudnn_convolution", "aten::mm"]}, "unknown"),
        ("at::native::copy", {"launched_by": ["aten::miopen_convolution"]}, "ATen"),
    ],
)
def test_context_decides_only_what_the_name_leaves_open(name, context, expected):
    assert library_in_context(name, **{"is_amd": False, **context}) == expected


def test_very_long_names_are_quick():
    started = time.process_time()
    for start in ("", "_ZN", "volta_", "volta_sgemm_", "sm90_", "cutlass_simt_s", "std::enable_if<", "naive_conv_"):
        for piece in ("_", "a_", "1", "1a", "<", "::", "_0d1d", "_cudnn"):
            library(start + piece * 1_000_000)
    assert time.process_time() - started < 3


@given(
    st.lists(st.sampled_from(["_Z", "N", "L", "3", "::", "<", "(", "void ", ".kd", "at", "\n"]) | st.text(max_size=3))
)
def test_any_text_gets_an_answer(pieces):
    assert library("".join(pieces))
