"""The names by which a file may know the decorator."""

from __future__ import annotations

PACKAGES = ("rooflens", "kernelmeter")
DECORATORS = ("rooflens.benchmark", "kernelmeter.benchmark", "kernelmeter.bench.benchmark")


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
