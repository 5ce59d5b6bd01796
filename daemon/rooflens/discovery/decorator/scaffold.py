"""Writes a first decorator for a function that has none."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from rooflens.discovery.runnable import Runnable
from rooflens.discovery.syntax import dotted_name
from rooflens.worker.common.syntax import first_line

_TENSOR = "torch.randn(1024, 1024, device=rooflens.device())"
_DECORATOR = """\
@rooflens.benchmark(
    args=lambda: {factory},
    ref=None,  # a trusted version to check against
)
"""
_BY_ANNOTATION = {"int": "1024", "float": "1.0", "bool": "False"}


def insertions(tree: ast.Module, kernels: Sequence[Runnable], line: int) -> list[tuple[int, str]]:
    """Text to put before lines, to decorate the top-level function at `line`. Empty if there is none."""
    function = next(
        (n for n in tree.body if isinstance(n, ast.FunctionDef) and first_line(n) <= line <= (n.end_lineno or 0)),
        None,
    )
    if function is None or any(kernel.line == function.lineno for kernel in kernels):
        return []
    if any(dotted_name(decorator) in ("triton.jit", "jit") for decorator in function.decorator_list):
        return []  # it cannot be called without a grid: its launcher is the one to decorate
    positional = function.args.posonlyargs + function.args.args
    required = positional[: len(positional) - len(function.args.defaults)]
    values = [_BY_ANNOTATION.get(dotted_name(a.annotation) if a.annotation else "", _TENSOR) for a in required]
    arguments = "".join(f"        {value},  # {argument.arg}\n" for value, argument in zip(values, required))
    factory = f"(\n{arguments}    )" if arguments else "()"
    start = first_line(function)
    decorator = _DECORATOR.format(factory=factory)

    before = [node for node in tree.body if node.lineno < start]
    imported = {a.name for node in before if isinstance(node, ast.Import) for a in node.names if not a.asname}
    needed = ["rooflens", "torch"] if _TENSOR in values else ["rooflens"]
    imports = "".join(f"import {name}\n" for name in needed if name not in imported)
    heading = [node for n, node in enumerate(before) if _is_import(node) or (n == 0 and isinstance(node, ast.Expr))]
    if not imports or not heading:
        return [(start, f"{imports}\n\n{decorator}" if imports else decorator)]
    after_imports = (heading[-1].end_lineno or 0) + 1
    return [(start, imports + decorator)] if after_imports == start else [(after_imports, imports), (start, decorator)]


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))
