"""Makes the closures of two providers into a kernel and a reference that take the same arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rooflens.worker.inputs import Unordered
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.loading.script import settings
from rooflens.worker.loading.script.closures import Closure
from rooflens.worker.loading.script.replay import Substitution, Tape
from rooflens.worker.patches import Patches
from rooflens.worker.tensors import same_bits

_CALL = "the closure"  # the argument that carries the closures along with their tensors


class ClosurePair:
    """A kernel's closure, and perhaps the reference's, from one set-up each."""

    def __init__(self, kernel: Closure, reference: Closure | None = None, tape: Tape | None = None) -> None:
        self.widens_inputs = False  # the reference is given float32 for 8-bit floats
        self._kernel = kernel
        self._tape = tape or Tape()
        self._call = settings.under(kernel.settings, kernel.function)
        self._tensors = dict(kernel.tensors)
        self._theirs: dict[str, torch.Tensor] = {}  # the reference's, by the label of the argument that each is
        self._only_theirs: list[str] = []
        self._other_floats: list[str] = []
        self._forward: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self._result_dtype: torch.dtype | None = None
        self._judges_roots = (
            reference is not None and not kernel.forward_results and "backward" in kernel.words & reference.words
        )
        if reference:
            self._call_reference = settings.under(reference.settings, reference.function)
            self._share_inputs(reference)
            self._pair_forward_results(reference)
            others = reference.floats
            self._other_floats = [
                name for name, value in kernel.floats.items() if repr(others.get(name, value)) != repr(value)
            ]
        self._gradients = [
            (self._tensors[label], theirs)
            for label, theirs in self._theirs.items()
            if theirs.requires_grad and theirs is not self._tensors[label]
        ]

    @property
    def has_unshared_inputs(self) -> bool:
        return bool(self._only_theirs)

    def arguments(self) -> dict[str, Any]:
        def carrier() -> Any:  # a function, which the judge neither searches nor copies
            return self._call()

        vars(carrier)["pair"] = self
        return Unordered({**self._tensors, _CALL: carrier})

    def difference(self, written: Collection[str]) -> str | None:
        """Names an input that only one side has, other than an output buffer."""
        shared = (*self._theirs, *written)
        ours = [label for label, tensor in self._kernel.inputs.items() if label not in shared and not _is_blank(tensor)]
        return next(iter([*ours, *self._only_theirs, *self._other_floats]), None)

    def judge_kernel(self) -> Any:
        result = self._judged(self._call)
        self._result_dtype = getattr(result, "dtype", None)
        return self._with_forward(result, [mine for mine, _ in self._forward.values()])

    def judge_reference(self, given: dict[str, Any]) -> Any:
        forward = [theirs for _, theirs in self._forward.values()]
        if not self.widens_inputs and all(given[label] is tensor for label, tensor in self._tensors.items()):
            return self._with_forward(self._judged(self.run_reference), forward)
        others = Substitution((theirs, self._widened(given[label])) for label, theirs in self._theirs.items())
        result = self._judged(lambda: others.call(self._call_reference, self._tape))
        if self.widens_inputs and isinstance(result, torch.Tensor) and result.dtype == torch.float32:
            result = result.to(self._result_dtype or result.dtype)
        return self._with_forward(result, list(map(others.other, forward)))

    def run_reference(self) -> Any:
        result = self._call_reference()
        for mine, theirs in self._gradients:
            if theirs.grad is not None:
                mine.grad, theirs.grad = theirs.grad, None
        return result

    def _judged(self, call: Callable[[], Any]) -> Any:
        """A closure that runs both passes and returns nothing is also judged on what it calls backward on."""
        roots: list[torch.Tensor] = []

        def record(tensors: Any, *_: Any, **__: Any) -> None:
            roots.extend(each.detach().clone() for each in tree_leaves(tensors) if isinstance(each, torch.Tensor))

        with Patches() as patches:
            if self._judges_roots:
                patches.before(torch.autograd, "backward", record)
            result = _data(call())
        return {"forward": roots[0]} if result is None and len(roots) == 1 else result

    def _share_inputs(self, reference: Closure) -> None:
        """A tensor of the reference's that equals one of the kernel's moves to its memory, and is one argument."""
        free, waiting = self._kernel.inputs, reference.inputs
        for by_name in (True, False):
            for name, theirs in list(waiting.items()):
                alike = (label for label in free if (label == name or not by_name) and _is_same(free[label], theirs))
                if (label := next(alike, None)) is not None:
                    mine, self._theirs[label] = free.pop(label), waiting.pop(name)
                    if mine.stride() == theirs.stride():
                        theirs.data = mine.data
        for name, theirs in waiting.items():
            label = f"{name} (the reference's)"
            self._tensors[label] = self._theirs[label] = theirs
            self._only_theirs += [] if _is_blank(theirs) else [name]

    def _pair_forward_results(self, reference: Closure) -> None:
        ours, theirs = self._kernel.forward_results, reference.forward_results
        if len(ours) == len(theirs) == 1:
            theirs = dict(zip(ours, theirs.values()))
        self._forward = {name: (mine, theirs[name]) for name, mine in ours.items() if name in theirs}

    def _with_forward(self, result: Any, forward: list[torch.Tensor]) -> Any:
        named = dict(zip(self._forward, forward))
        return result if not named else named if result is None else {**named, "returned": result}

    def _widened(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if self.widens_inputs and is_float8(tensor) else tensor


def benchmark_of(make_pair: Callable[[], ClosurePair], has_reference: bool) -> Benchmark:
    benchmark = Benchmark(lambda **given: given[_CALL](), lambda: make_pair().arguments(), owns_inputs=True)
    benchmark.judged_function = lambda **given: given[_CALL].pair.judge_kernel()
    if has_reference:
        benchmark.ref = lambda **given: given[_CALL].pair.run_reference()
        benchmark.judged_ref = lambda **given: given[_CALL].pair.judge_reference(given)
    return benchmark


def is_float8(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() == 1


def _is_same(mine: torch.Tensor, theirs: torch.Tensor) -> bool:
    return mine is theirs or (mine.requires_grad >= theirs.requires_grad and same_bits(mine.detach(), theirs.detach()))


def _is_blank(tensor: torch.Tensor) -> bool:
    """Whether it is all zeros, or all the NaN that `torch.empty` is filled with."""
    raw = tensor.detach().contiguous().flatten().view(torch.uint8)
    return not raw.any() or bool((raw == 0xFF).all())


def _data(result: Any) -> Any:
    """A launch returns its compiled kernel, which is no result."""
    has_data = any(
        isinstance(leaf, (torch.Tensor, int, float)) or hasattr(leaf, "__array__") for leaf in tree_leaves(result)
    )
    is_record = hasattr(result, "__dataclass_fields__") or isinstance(result, dict)
    return result if has_data or is_record else None
