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
_OPS = {"copy", "clone", "memcpy", "add", "sub", "mul", "div", "sum", "mean", "max", "min", "exp", "log", "matmul"}
_PASSES = {"fwd", "bwd", "forward", "backward"}


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+[0-9]*", name.lower()))


def is_named_as_reference(name: str) -> bool:
    return _trust(name) is not None


def reference_for(kernel: str, providers: Sequence[str]) -> str | None:
    """Among several, the one that has least in its name which the kernel's lacks. It may be the kernel itself."""
    named = [(trust, name) for name in providers if (trust := _trust(name)) is not None]

    def distance(candidate: tuple[int, str]) -> tuple[int, int, int]:
        trust, name = candidate
        return trust, len(words_of(name) - words_of(kernel) - set().union(*_REFERENCE_WORDS)), len(words_of(name))

    return min(named, key=distance)[1] if named else None


def other_operation(kernel: str, reference: str, context: Iterable[str]) -> str | None:
    """An op that one name has and the other lacks, as in "copy" beside "torch". `context` names what is benchmarked."""
    expected = {word for name in context for word in words_of(name)}
    unshared = sorted((words_of(kernel) ^ words_of(reference)) - expected)
    return next((word for word in unshared if _is_operation(word)), None)


def _trust(name: str) -> int | None:
    words = words_of(name)
    return next((rank for rank, group in enumerate(_REFERENCE_WORDS) if words & group and not words & _GENERATED), None)


def _is_operation(word: str) -> bool:
    return word in _OPS | _PASSES or callable(getattr(torch.nn.functional, word, None))
