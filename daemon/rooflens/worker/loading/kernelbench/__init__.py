"""KernelBench's loader: `ModelNew` is the kernel, and the problem's `Model` is its reference."""

from rooflens.worker.loading.kernelbench.files import load

__all__ = ["load"]
