"""Builds a problem's models as KernelBench's harness does: seeded, in training mode, and with no gradients."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map

import rooflens
from rooflens.worker.devices import Device
from rooflens.worker.failures import UsageError
from rooflens.worker.inputs import Inputs, seed_everything
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.loading.kernelbench.weights import share_weights
from rooflens.worker.loading.memory import MemoryBudget
from rooflens.worker.protocol import PROBLEM_CLASS, SOLUTION_CLASS

SEED = 42  # the harness's
_ALONE = "This is the problem's own Model, so these are the figures to beat. Add a class ModelNew to check against it."


class Problem(NamedTuple):
    model: Any
    get_inputs: Callable[[], Any]
    get_init_inputs: Callable[[], Any]


def build(problem: Problem, solution: Any, problem_name: str, device: Device) -> Benchmark:
    """With no `solution`, the problem's own model is the kernel."""
    torch.set_grad_enabled(False)
    device.limit_memory()
    model_count = 2 if solution else 1
    budget = MemoryBudget(device)
    with budget.counting("weights", copies=model_count):
        reference = _construct(PROBLEM_CLASS, problem.model, problem)
    models = {PROBLEM_CLASS: reference}
    if solution:
        models[SOLUTION_CLASS] = _construct(SOLUTION_CLASS, solution, problem)

    def make_arguments() -> list[Any]:
        # Each set of inputs is held with a copy to restore from, and checking holds two sets at once.
        with budget.counting("inputs", copies=2 * model_count):
            made = _listed("get_inputs", problem.get_inputs())
        for name, model in models.items():
            _require_match(f"{name}.forward", model.forward, "get_inputs", made, reference.forward)
        return _on_device(made)

    benchmark = Benchmark(_as_function(models.get(SOLUTION_CLASS, reference)), make_arguments, no_reference=_ALONE)
    benchmark.identity = _identity(problem, problem_name)
    if solution:
        benchmark.ref = _as_function(reference)
        benchmark.notes, doubt = share_weights(reference, models[SOLUTION_CLASS], make_arguments)
        benchmark.doubt = lambda verdict, _: doubt if verdict.mismatch else None
    return benchmark


def _construct(name: str, model_class: Any, problem: Problem) -> torch.nn.Module:
    arguments = _on_device(_init_inputs(problem))
    _require_match(name, model_class, "get_init_inputs", arguments, problem.model)
    seed_everything(SEED)
    model = model_class(*arguments)
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"{name} is not a torch.nn.Module. Derive it from that, and give it a forward method.")
    if getattr(model.forward, "__func__", None) is torch.nn.Module.forward:
        raise UsageError(f"{name} has no forward method. Give it one that takes what get_inputs() returns.")
    return model.to(rooflens.device())


def _init_inputs(problem: Problem) -> list[Any]:
    seed_everything(SEED)
    return _listed("get_init_inputs", problem.get_init_inputs())


def _listed(source: str, made: Any) -> list[Any]:
    if not isinstance(made, (list, tuple)):
        raise UsageError(f"{source}() returned {type(made).__name__}. Return a list of the arguments.")
    return list(made)


def _on_device(values: list[Any]) -> list[Any]:
    place = rooflens.device()
    return list(tree_map(lambda value: value.to(place) if isinstance(value, torch.Tensor) else value, values))


def _require_match(name: str, function: Any, source: str, arguments: Sequence[Any], wanted: Any) -> None:
    try:
        _signature(function).bind(*arguments)
    except TypeError:
        count = f"{len(arguments)} argument{'s' * (len(arguments) != 1)}"
        same = f"Give it the same parameters as the problem's, {_parameters(wanted)}, or check that the problem"
        advice = "Correct the problem." if function == wanted else f"{same} is the right one."
        raise UsageError(
            f"{name}{_parameters(function)} cannot take the {count} that {source}() returns. {advice}"
        ) from None


def _signature(function: Any) -> inspect.Signature:
    # Module's own constructor declares *args, and refuses any.
    has_no_constructor = isinstance(function, type) and getattr(function, "__init__") is torch.nn.Module.__init__  # noqa: B009
    return inspect.Signature() if has_no_constructor else inspect.signature(function)


def _parameters(function: Any) -> str:
    return f"({', '.join(_signature(function).parameters)})"


def _as_function(model: torch.nn.Module) -> Callable[..., Any]:
    """With `forward`'s signature, from which the inputs get their names."""
    call: Any = partial(model)
    call.__signature__ = inspect.signature(model.forward)
    return call  # type: ignore[no-any-return]


def _identity(problem: Problem, problem_name: str) -> str:
    """Times compare only within one problem and one set of constructor arguments."""
    described = Inputs({"init": _init_inputs(problem)}).signature()
    return hashlib.sha256(ascii([problem_name, described]).encode()).hexdigest()[:8]
