"""Puts a caller's process back as it was, after a measurement has seeded it and run backward passes in it."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rooflens.worker import devices
from rooflens.worker.tensors import is_dense, live_tensors, trainable

# Rooflens changes none of these, but the function that it calls many times may.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
]


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_restore_variables, dict(os.environ))
        stack.callback(random.setstate, random.getstate())
        numpy = sys.modules.get("numpy.random")
        stack.callback(_restore_numpy, numpy.get_state() if numpy else None)
        for generator in devices.random_generators():
            stack.callback(generator.set_state, generator.get_state())
        for read, write in _SETTINGS:
            with contextlib.suppress(RuntimeError):  # an older switch, once its successor has been used
                stack.callback(_restore_setting, read, write, read())
        for leaf in trainable(live_tensors()):
            # Backward adds into a gradient in place, so it is given a copy.
            stack.callback(setattr, leaf, "grad", grad := leaf.grad)
            leaf.grad = grad.detach().clone() if grad is not None and is_dense(grad) else None
        yield


def _restore_variables(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


def _restore_numpy(state: Any) -> None:
    numpy = sys.modules.get("numpy.random")
    if numpy and state:
        numpy.set_state(state)
    elif numpy:  # it was first imported during the measurement, and must not stay seeded
        numpy.seed()


def _restore_setting(read: Callable[[], Any], write: Callable[[Any], object], before: Any) -> None:
    with contextlib.suppress(RuntimeError):
        if read() != before:
            write(before)
