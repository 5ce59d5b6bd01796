"""What the reference does with its arguments: the evidence for naming a cause, and for choosing awkward inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from rooflens.worker.dispatch_mode import DispatchMode, eager
from rooflens.worker.inputs import Inputs
from rooflens.worker.tensors import is_dense, storage_key

_MATMULS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "linear", "matmul", "_trilinear")
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_IGNORE_VALUES = ("fill_", "zero_")


@dataclass
class Survey:
    ops: set[str] = field(default_factory=set)
    read: set[int] = field(default_factory=set)  # the storages whose values an op took
    numbers: set[float] = field(default_factory=set)  # that were passed to ops
    factors: set[float] = field(default_factory=set)  # the numbers that it multiplied or divided by
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # of the tensors that ops took
    casts_nan: bool = False  # to an integer, which has no defined result
    ignored_label: int | None = None  # a loss's ignore_index

    @property
    def has_matmul(self) -> bool:
        return any(op in _MATMULS or "conv" in op or "attention" in op or "rnn" in op for op in self.ops)

    def reads(self, tensor: torch.Tensor) -> bool:
        return storage_key(tensor) in self.read


def take_survey(function: Callable[..., Any], inputs: Inputs) -> Survey:
    """Of as much of the call as could be watched."""
    recorder = _SurveyRecorder()
    with contextlib.suppress(Exception), eager(), recorder:
        inputs.bind(function)()
    inputs.restore()
    return recorder.survey


class _SurveyRecorder(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.survey = Survey()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, survey, name = kwargs or {}, self.survey, func.__name__.partition(".")[0]
        survey.ops.add(name)
        named = {**dict(zip((each.name for each in func._schema.arguments), args)), **kwargs}
        survey.ignored_label = named.get("ignore_index", survey.ignored_label)
        numbers = [value for value in named.values() if type(value) in (int, float)]
        survey.numbers.update(numbers)
        survey.factors.update(numbers if name.rstrip("_") in ("mul", "div") else [named.get("scale") or 1.0])
        if name == "_to_copy" and named.get("dtype") in _INTEGERS and args[0].is_floating_point() and args[0].numel():
            survey.casts_nan |= args[0].element_size() > 1 and not all(map(torch.isfinite, args[0].aminmax()))
        if not (func.is_view or name in _IGNORE_VALUES or name.startswith("new_") or name.endswith("_like")):
            sources = tree_leaves([value for key, value in named.items() if key != "out"][name == "copy_" :])
            tensors = [each for each in sources if torch.is_tensor(each) and is_dense(each)]
            survey.read.update(map(storage_key, tensors))
            survey.shapes.update(tuple(each.shape) for each in tensors)
        return func(*args, **kwargs)
