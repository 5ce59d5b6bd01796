"""Replaces a problem's size globals as it loads, so that the globals derived from them follow."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from rooflens.worker.common.syntax import top_level_statements
from rooflens.worker.loading.overrides import assigned_names, override
from rooflens.worker.protocol import Scalar

MOST_SIZES_SHOWN = 12


class SizeOverrides:
    """Follows each top-level assignment of a swept name with one that replaces its value. Files are not changed."""

    def __init__(self, point: Mapping[str, Scalar], solution: str) -> None:
        self.problem: str | None = None  # the first file that defines get_inputs
        self.names: list[str] = []  # its globals
        self._point = point
        self._solution = solution

    def rewrite(self, path: str, module: ast.Module) -> None:
        """A solution often repeats its problem's sizes, so those are replaced there too."""
        statements = list(top_level_statements(module))
        is_problem = any(isinstance(node, ast.FunctionDef) and node.name == "get_inputs" for _, node in statements)
        if is_problem and self.problem is None:
            self.problem = path
            self.names = list(dict.fromkeys(name for _, node in statements for name in assigned_names(node)))
        for block, node in statements if path in (self.problem, self._solution) else ():
            for name in assigned_names(node):
                if name in self._point and name in self.names:
                    block.insert(block.index(node) + 1, override(name, self._point[name], node))


def how_to_shrink(namespace: Mapping[str, Any], names: list[str]) -> str:
    sizes = {name: namespace[name] for name in names if _is_size(namespace.get(name))}
    whole = [name for name, size in sizes.items() if isinstance(size, int)]
    if not whole:
        return "The problem has no size globals for --sweep to replace. Run it on a larger device."
    largest = max(whole, key=sizes.__getitem__)
    listed = ", ".join(f"{name}={size}" for name, size in list(sizes.items())[:MOST_SIZES_SHOWN])
    return (
        f"The problem's sizes are {listed}. Reduce them, as in --sweep {largest}={max(sizes[largest] // 16, 1)}, "
        "or in VS Code with Benchmark with Other Sizes."
    )


def _is_size(value: Any) -> bool:
    parts = value if isinstance(value, (tuple, list)) else [value]
    return 0 < len(parts) <= 8 and all(type(part) is int for part in parts)
