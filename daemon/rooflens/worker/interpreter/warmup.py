"""What `kernel.warmup(...)` returns under the interpreter, for launchers that size their grid from it."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any

from rooflens.worker.interpreter.errors import cannot_interpret
from rooflens.worker.interpreter.scalars import is_constexpr

NOTE = "With no GPU nothing was compiled, so the launcher was given nominal register and shared-memory figures."

_FIGURES = {"n_regs": 32, "n_spills": 0, "n_max_threads": 1024}
# Not zero, since launchers divide by it.
_SHARED_BYTES = 1024
_DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


class NominalKernel:
    """Stands in for Triton's CompiledKernel. `on_figure` is called whenever a made-up figure is read."""

    def __init__(
        self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], on_figure: Callable[[], None]
    ) -> None:
        self._kernel = kernel
        self._on_figure = on_figure
        self._options = {name: kwargs.get(name) or default for name, default in _DEFAULT_OPTIONS.items()}
        signature = inspect.signature(kernel.fn)
        bound = signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in signature.parameters})
        bound.apply_defaults()
        self._names = list(signature.parameters)
        self._constants = {
            name: value
            for name, value in bound.arguments.items()
            if is_constexpr(signature.parameters[name].annotation)
        }
        self.name = kernel.fn.__name__

    def _init_handles(self) -> None:
        pass

    @property
    def metadata(self) -> Any:
        self._on_figure()
        return types.SimpleNamespace(name=self.name, shared=_SHARED_BYTES, **self._options)

    def __getattr__(self, name: str) -> int:
        if name in _FIGURES:
            self._on_figure()
            return _FIGURES[name]
        if name in ("asm", "kernel", "function", "module", "run", "packed_metadata", "launch_metadata", "src", "hash"):
            raise cannot_interpret(f"`{name}` of a compiled kernel")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*args: Any, stream: Any = None) -> None:
            names = self._names
            if len(args) != len(names):
                # Before Triton 3.3, constexpr arguments are left out.
                names = [name for name in names if name not in self._constants]
            if len(args) != len(names):
                raise TypeError(f"{self.name} takes {len(self._names)} arguments, and {len(args)} were given.")
            # A compiled kernel keeps the constants that it was compiled with.
            self._kernel[grid](**{**self._options, **dict(zip(names, args)), **self._constants})

        return launch
