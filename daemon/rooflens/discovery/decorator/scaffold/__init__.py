"""Writes a first decorator: on a function, or on a new function that calls a module or a method."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from rooflens.discovery.decorator.scaffold.callees import Callee, FileDefinitions, Parameter, callee_at
from rooflens.discovery.decorator.scaffold.tensors import DEVICE
from rooflens.discovery.decorator.scaffold.usage import NameUsage
from rooflens.discovery.decorator.scaffold.values import ExampleValues
from rooflens.discovery.runnable import Runnable
from rooflens.worker.common.syntax import first_line

_DECORATOR = """\
@rooflens.benchmark(
    args=lambda: {factory},
    ref=None,  # a trusted version to check against
)
"""
_IMPORTS = {
    "rooflens": "import rooflens\n",
    "torch": "import torch\n",
    "SimpleNamespace": "from types import SimpleNamespace\n",
}


def insertions(tree: ast.Module, kernels: Sequence[Runnable], line: int) -> list[tuple[int, str]]:
    """Text to put before lines, to benchmark the function, method or module at `line`. Empty if there is none."""
    definitions = FileDefinitions(tree)
    callee = callee_at(tree, definitions, line)
    if callee is None or any(kernel.line == callee.function.lineno for kernel in kernels):
        return []
    definition = callee.owner or callee.function
    examples = ExampleValues(NameUsage(callee, definitions), definitions)
    values = [(each, examples.argument(each)) for each in callee.parameters]
    kinds = {each.kind for each in callee.parameters}
    if callee.owner or kinds >= {"positional", "keyword"}:  # `args` gives a tuple or a dict, not both
        if _wrapper_name(callee) in definitions.by_name:
            return []
        place, text = (definition.end_lineno or 0) + 1, "\n\n" + _write_wrapper(callee, values, examples)
    else:
        named = {each.name: value for each, value in values}
        place, text = first_line(definition), _write_decorator(named, as_keywords="keyword" in kinds)
    if definition.body[0].col_offset == 1:  # one tab
        text = re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), text)
    return _with_imports(tree, first_line(definition), place, text)


def _write_decorator(values: dict[str, str], as_keywords: bool = False) -> str:
    if as_keywords:
        lines = "".join(f'        "{name}": {value},\n' for name, value in values.items())
        return _DECORATOR.format(factory=f"{{\n{lines}    }}")
    lines = "".join(f"        {value},  # {name}\n" for name, value in values.items())
    return _DECORATOR.format(factory=f"(\n{lines}    )" if lines else "()")


def _write_wrapper(callee: Callee, values: list[tuple[Parameter, str]], examples: ExampleValues) -> str:
    named, called = {each.name: value for each, value in values}, callee.function.name
    if callee.owner and callee.binding == "instance":
        instance = "module" if callee.is_module else "instance"
        instance += "_" * (instance in named)
        built = examples.instance(callee.owner) + (f".to({DEVICE})" if callee.is_module else "")
        named = {instance: built, **named}
        called = instance if callee.is_module and called == "forward" else f"{instance}.{called}"
    elif callee.owner:
        called = f"{callee.owner.name}.{'apply' if callee.binding == 'autograd' else called}"
    passed = ", ".join(f"{each.name}={each.name}" if each.kind == "keyword" else each.name for each, _ in values)
    return f"{_write_decorator(named)}def {_wrapper_name(callee)}({', '.join(named)}):\n    return {called}({passed})\n"


def _wrapper_name(callee: Callee) -> str:
    owner = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", callee.owner.name) if callee.owner else ""
    function = "" if owner and callee.function.name in ("forward", "__call__") else callee.function.name
    return "_".join(filter(None, ["bench", owner.lower().strip("_"), function.strip("_")]))


def _with_imports(tree: ast.Module, start: int, place: int, text: str) -> list[tuple[int, str]]:
    """`start` is the first line of the definition, and `place` the line that `text` goes before."""
    before = [node for node in tree.body if node.lineno < start]
    aliases = [alias for node in before if _is_import(node) for alias in getattr(node, "names", ())]
    bound = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
    imports = "".join(
        line for name, line in _IMPORTS.items() if name not in bound and re.search(rf"\b{name}[.(]", text)
    )
    heading = [node for n, node in enumerate(before) if _is_import(node) or (n == 0 and isinstance(node, ast.Expr))]
    if not imports:
        return [(place, text)]
    first, imports = ((heading[-1].end_lineno or 0) + 1, imports) if heading else (start, f"{imports}\n\n")
    return [(place, imports + text)] if first == place else [(first, imports), (place, text)]


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))
