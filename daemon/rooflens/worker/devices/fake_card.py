"""Answers what code asks of torch.cuda and of Triton's driver, where there is no GPU. No answer reaches a result."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from rooflens.worker.failures import NeedsGpu

# An H100 SXM, by the names of torch's device properties.
_H100 = {
    "name": "NVIDIA H100 (absent: this is the CPU)",
    "total_memory": 80 << 30,
    "L2_cache_size": 50 << 20,
    "warp_size": 32,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65_536,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_multiprocessor": 228 << 10,
}
_TRITON_PROPERTIES = {
    "multiprocessor_count": "multi_processor_count",
    "max_shared_mem": "shared_memory_per_block_optin",
    "max_num_regs": "regs_per_multiprocessor",
    "max_threads_per_sm": "max_threads_per_multi_processor",
    "warpSize": "warp_size",
}
_DOES_NOTHING = (
    *("init", "set_device", "set_stream", "synchronize", "manual_seed", "manual_seed_all", "empty_cache"),
    *("reset_peak_memory_stats", "set_rng_state"),
)


class FakeCard:
    def __init__(self, arch: str, units: int | None, **properties: object) -> None:
        """`units` are the SMs or CUs, where a card was named."""
        self.device = torch.device("cuda", 0)
        self.arch = arch
        self.capability = int(arch[3:].rstrip("af")) if arch.startswith("sm_") else None
        self.questions = 0
        self._properties: Any = _Known(**properties, **({"multi_processor_count": units} if units else {}))
        if self.capability:
            vars(self._properties).update(major=self.capability // 10, minor=self.capability % 10)

    @classmethod
    def h100(cls) -> FakeCard:
        return cls("sm_90", 132, **_H100)

    def answer_for_torch(self) -> None:
        card = self._properties
        waits = {name: self._giving(None) for name in ("synchronize", "wait_stream", "wait_event", "wait", "record")}
        event = _Known(**waits)
        stream = _Known(cuda_stream=0, device=self.device, record_event=self._giving(event), **waits)
        vars(torch.cuda).update(
            is_available=self._giving(True),
            device_count=self._giving(1),
            current_device=self._giving(0),
            get_device_properties=self._giving(card),
            get_device_name=self._answering(lambda: card.name),
            get_device_capability=self._answering(lambda: (card.major, card.minor)),
            mem_get_info=self._answering(lambda: (card.total_memory, card.total_memory)),
            is_bf16_supported=self._giving((self.capability or 80) >= 80),
            is_current_stream_capturing=self._giving(False),
            get_rng_state=self._answering(torch.get_rng_state),
            device=type("device", (contextlib.nullcontext,), {}),
            stream=self._giving(contextlib.nullcontext()),
            Stream=type("Stream", (torch.cuda.Stream,), {"__new__": self._giving(stream)}),
            Event=type("Event", (torch.cuda.Event,), {"__new__": self._giving(event)}),
            CUDAGraph=type("CUDAGraph", (), {"__new__": lambda *_, **__: _refuse("captures a CUDA graph")}),
            current_stream=self._giving(stream),
            default_stream=self._giving(stream),
            **{name: _nothing() for name in _DOES_NOTHING},
            _lazy_init=lambda: _refuse("uses the card itself"),
        )
        vars(torch.cuda.nvtx).update({name: _nothing() for name in ("range_push", "range_pop", "mark")})

    def triton_driver(self) -> Any:
        def properties() -> dict[str, Any]:
            return {name: getattr(self._properties, ours) for name, ours in _TRITON_PROPERTIES.items()}

        return _Known(
            get_current_target=self._answering(self._triton_target),
            get_active_torch_device=self._giving(self.device),
            get_current_device=self._giving(0),
            get_current_stream=self._giving(0),
            get_device_interface=self._giving(torch.cuda),
            get_benchmarker=_nothing(),  # Triton 3.2 and 3.3 ask for it as each autotuner is made
            utils=_Known(get_device_properties=self._answering(properties)),
        )

    def _triton_target(self) -> Any:
        target = importlib.import_module("triton.backends.compiler").GPUTarget
        if self.capability:
            return target("cuda", self.capability, 32)
        return target("hip", self.arch, 64 if self.arch.startswith("gfx9") else 32)

    def _answering(self, answer: Callable[[], object]) -> Callable[..., object]:
        def asked(*_: object, **__: object) -> object:
            self.questions += 1
            return answer()

        return asked

    def _giving(self, answer: object) -> Callable[..., object]:
        return self._answering(lambda: answer)


class _Known:
    """Has what is known, and refuses the rest."""

    def __init__(self, **facts: object) -> None:
        vars(self).update(facts)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "multi_processor_count":
            raise NeedsGpu("This asks for the number of SMs. Name a card, such as H100, in place of the architecture.")
        raise _UnknownAttribute(f"This asks the card itself for {name}. Benchmark it on a GPU.")


class _UnknownAttribute(NeedsGpu, AttributeError):
    """So that getattr with a default, and hasattr, work."""


def _nothing() -> Callable[..., None]:
    """A new function each time: torch._dynamo will not import if two of torch's functions are one object."""
    return lambda *_, **__: None


def _refuse(action: str) -> NoReturn:
    raise NeedsGpu(f"This {action}. Benchmark it on a GPU.")
