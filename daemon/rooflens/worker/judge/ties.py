"""Reruns the reference with another order wherever torch leaves the order free.

That is among equal values in `topk` and in a sort that is not stable, and everywhere in `topk(sorted=False)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from rooflens.worker.dispatch_mode import DispatchMode, eager
from rooflens.worker.judge.outcome import Outcome

RANKING_OPS = frozenset({"topk", "sort"})
MOST_OUTPUTS = 4


def other_orders(reference: Callable[..., Any], got: Outcome) -> Iterator[Callable[..., Any]]:
    """The reference under each order that the kernel may have used: that of its own outputs, or of the indices."""
    outputs = [each for each in got.tensors() if each.dim()]
    outputs.sort(key=torch.is_floating_point)
    orders: list[torch.Tensor | str] = [*outputs[:MOST_OUTPUTS], "ascending", "descending"]
    return (partial(_call_reordered, order, reference) for order in orders)


def _call_reordered(order: torch.Tensor | str, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with eager(), _Reorder(order):
        return reference(*args, **kwargs)


class _Reorder(DispatchMode):
    """Only priorities come from the kernel, so whatever it returned, the order is one that torch allows."""

    def __init__(self, order: torch.Tensor | str) -> None:
        super().__init__()
        self._order = order

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.__name__.partition(".")[0] not in RANKING_OPS or not args[0].dim():
            return result
        options = {**dict(zip((each.name for each in func._schema.arguments), args)), **(kwargs or {})}
        if options.get("stable"):
            return result
        dim, largest = options.get("dim", -1), options.get("largest", options.get("descending", "k" in options))
        values = args[0].movedim(dim, -1)
        ranked = self._rank(values, dim, result[1].shape[dim], bool(largest), options.get("sorted", True))
        for output, part in zip(result, (values.gather(-1, ranked), ranked)):
            output.copy_(part.movedim(-1, dim))
        return result

    def _rank(self, values: torch.Tensor, dim: int, count: int, largest: bool, is_sorted: bool) -> torch.Tensor:
        own = self._along(values, dim)
        priority = torch.arange(values.shape[-1], device=values.device).expand(values.shape)
        if own is not None and not own.is_floating_point():
            places = torch.arange(-own.shape[-1], 0, device=values.device).expand(own.shape)
            priority = priority.scatter(-1, own.long().clamp(0, values.shape[-1] - 1), places)
        elif isinstance(self._order, str) and self._order == "descending":
            priority = -priority
        preferred = priority.argsort(dim=-1)
        by_value = values.gather(-1, preferred).argsort(dim=-1, descending=largest, stable=True)
        ranked = preferred.gather(-1, by_value[..., :count])
        if is_sorted or isinstance(self._order, str):
            return ranked
        if own is not None and own.is_floating_point() and own.shape == ranked.shape:
            return ranked.gather(-1, own.float().argsort(dim=-1, descending=largest).argsort(dim=-1))
        return ranked.gather(-1, priority.gather(-1, ranked).argsort(dim=-1))

    def _along(self, values: torch.Tensor, dim: int) -> torch.Tensor | None:
        """The kernel's output with its ranks last, if it could be a ranking of these values."""
        if isinstance(self._order, str):
            return None
        own, rows = self._order.to(values.device), values[..., :1].numel()
        own = own.movedim(dim, -1) if own.dim() == values.dim() else own
        fits = rows and own.numel() % rows == 0 and 0 < own.numel() <= values.numel()
        return own.reshape(*values.shape[:-1], -1) if fits else None
