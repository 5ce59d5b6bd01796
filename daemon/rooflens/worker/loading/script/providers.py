"""Tells from their names which of a report's providers is the reference for another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import torch

# The earlier the group, the more it is trusted.
_REFERENCE_WORDS = (
    {"torch", "pytorch"},
    {"eager", "native", "aten", "cublas", "rocblas", "hipblas", "cudnn", "sdpa"},
    {"ref", "reference", "baseline", "naive", "hf", "huggingface"},
)
_GENERATED = {"compile", "compiled", "inductor", "jit", "script", "triton"}
_NEUTRAL = {"impl", "op", "ops", "builtin", "functional", "nn", "plain", "default", "unfused", "standard", "cuda"}
_OPS = {"copy", "clone", "memcpy", "add", "sub", "mul", "div", "sum", "mean", "max", "min", "exp", "log", "matmul"}
_PASSES = {"fwd", "bwd", "forward", "backward"}


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+[0-9]*", name.lower()))


def is_named_as_reference(name: str) -> bool:
    return _trust(name) is not None


def reference_for(kernel: str, providers: Sequence[str]) -> str | None:
    """The one whose name is most like the kernel's. It may be the kernel itself."""
    named = [name for name in providers if is_named_as_reference(name)]
    best = _nearest(kernel, named)
    if best == kernel and all(_nearest(name, named) != kernel for name in providers if name not in named):
        # Nothing is checked against it, so it is a variant, as "torch_fused" is beside "torch".
        plainer = [name for name in named if words_of(name) < words_of(kernel)]
        return _nearest(kernel, plainer) or best
    return best


def may_differ(kernel: str, reference: str, context: Iterable[str]) -> bool:
    """Whether their names suggest two computations, as "copy" and "torch" do. `context` names what is benchmarked."""
    expected = {word for name in context for word in words_of(name)}
    own = words_of(kernel) - words_of(reference) - expected
    return bool(_foreign_words(kernel, reference) - expected) or any(map(_is_operation, own))


def _nearest(kernel: str, named: Sequence[str]) -> str | None:
    def distance(name: str) -> tuple[int, int | None, int, int]:
        words = words_of(name)
        return len(_foreign_words(kernel, name)), _trust(name), -len(words & words_of(kernel)), len(words)

    return min(named, key=distance, default=None)


def _foreign_words(kernel: str, reference: str) -> set[str]:
    return words_of(reference) - words_of(kernel) - _NEUTRAL.union(*_REFERENCE_WORDS)


def _trust(name: str) -> int | None:
    words = words_of(name)
    return next((rank for rank, group in enumerate(_REFERENCE_WORDS) if words & group and not words & _GENERATED), None)


def _is_operation(word: str) -> bool:
    return word in _OPS | _PASSES or callable(getattr(torch.nn.functional, word, None))
