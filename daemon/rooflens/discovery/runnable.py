"""What discovery finds. Lines count from 1, as Python's do."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

PACKAGES = ("rooflens", "kernelmeter")
DECORATORS = ("rooflens.benchmark", "kernelmeter.benchmark", "kernelmeter.bench.benchmark")


@dataclass(frozen=True)
class Runnable:
    function: str  # the qualified name
    first_line: int  # of the first decorator
    line: int  # of `def`
    last_line: int
    ordinal: int = 0  # among kernels of the same name, as in the two arms of an `if`
    untimed_decorators: tuple[str, ...] = ()  # those above ours, which wrap the function after we have it

    @property
    def id(self) -> str:
        return f"{self.function}#{self.ordinal + 1}" if self.ordinal else self.function


@dataclass(frozen=True)
class Mistake:
    """A mistake in a decorator's arguments. Columns are in code points."""

    message: str
    line: int
    column: int
    end_column: int
    replacement: str | None = None


@dataclass
class Outline:
    kernels: list[Runnable] = field(default_factory=list)
    problems: list[Mistake] = field(default_factory=list)
    tree: ast.Module | None = None  # None where the text does not parse

    def kernel(self, kernel_id: str) -> Runnable | None:
        return next((kernel for kernel in self.kernels if kernel.id == kernel_id), None)


class Aliases:
    """What the names in a file stand for, as far as they lead to our decorator."""

    def __init__(self) -> None:
        self._meanings = {package: package for package in PACKAGES}

    def bind(self, name: str, meaning: str) -> None:
        if meaning.partition(".")[0] in PACKAGES:
            self._meanings["benchmark" if name == "*" else name] = meaning.replace("*", "benchmark")

    def forget(self, name: str) -> None:
        self._meanings.pop(name, None)

    def resolve(self, dotted: str) -> str:
        head, dot, rest = dotted.partition(".")
        return self._meanings[head] + dot + rest if head in self._meanings else ""

    def is_decorator(self, dotted: str) -> bool:
        return self.resolve(dotted) in DECORATORS
