"""Edits that answer a hazard: assuming it away, and adding its input as a case of its own."""

from __future__ import annotations

import ast
import contextlib
import re
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

from rooflens.discovery.runnable import Runnable
from rooflens.discovery.syntax import code_point_column, expression_node
from rooflens.worker.protocol import BREAKS_ON, Hazard, Scalar

_COPIED = ("ref", "rtol", "atol", "assume", None)  # None is **options
_DTYPE = re.compile(r"(b?float|u?int|complex)\d+\w*|bool")


class Insertion(NamedTuple):
    line: int
    column: int  # in code points
    text: str


class Decorated:
    def __init__(self, text: str, tree: ast.Module, function: ast.FunctionDef, call: ast.Call) -> None:
        self._text = text
        self._lines = text.split("\n")
        self._tree = tree
        self._function = function
        self._call = call
        self._keywords = {each.arg: each for each in call.keywords}

    @classmethod
    def find(cls, text: str, tree: ast.Module, kernel: Runnable) -> Decorated | None:
        functions = (
            node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.lineno == kernel.line
        )
        for function in functions if kernel.kind == "decorator" else ():
            for call in function.decorator_list:
                if isinstance(call, ast.Call) and any(each.arg == "args" for each in call.keywords):
                    return cls(text, tree, function, call)
        return None

    def assuming(self, kind: str) -> Insertion | None:
        """None where `assume` is not written out as a list."""
        if "assume" not in self._keywords:
            last = self._call.keywords[-1]
            before = self._lines[last.lineno - 1][: last.col_offset]
            return self._after(last, f'{f",{chr(10)}{before}" if before.isspace() else ", "}assume=["{kind}"]')
        listed = self._keywords["assume"].value
        if isinstance(listed, (ast.List, ast.Tuple, ast.Set)) and listed.elts:
            return self._after(listed.elts[-1], f', "{kind}"')
        if isinstance(listed, ast.List):
            return Insertion(listed.lineno, self._column(listed.lineno, listed.col_offset) + 1, f'"{kind}"')
        return None

    def adding_case(self, hazard: Hazard, point: Mapping[str, Scalar]) -> Insertion | None:
        """A new function below the kernel, which leaves the kernel's own history and baseline as they are."""
        function = self._function
        is_method = any(isinstance(node, ast.ClassDef) and function in node.body for node in ast.walk(self._tree))
        if hazard.reproduce is None or is_method:
            return None
        name = self._free_name("_".join([function.name, *re.findall(r"[a-z0-9]+", _condition(hazard).lower())]))
        first, _, rest = hazard.reproduce.partition("\n")
        body = f"{first.removesuffix('args()')}{self._factory_call(point)}\n{rest}"
        body = body if "torch." not in body or self._imports_torch() else f"import torch\n\n{body}"
        copied = [ast.unparse(each) for each in self._call.keywords if each.arg in _COPIED]
        added = (
            f"def {name}_inputs():\n{textwrap.indent(body, '    ')}\n\n\n"
            f"@{ast.unparse(self._call.func)}({', '.join([f'args={name}_inputs', *copied])})\n"
            f"def {name}({ast.unparse(function.args)}):\n    return {function.name}({_forwarded(function.args)})"
        )
        last = function.end_lineno or function.lineno
        indent = self._lines[function.lineno - 1][: function.col_offset]
        return Insertion(last, len(self._lines[last - 1].rstrip("\r")), "\n\n\n" + textwrap.indent(added, indent))

    def _after(self, node: ast.expr | ast.keyword, text: str) -> Insertion:
        assert node.end_lineno and node.end_col_offset is not None
        return Insertion(node.end_lineno, self._column(node.end_lineno, node.end_col_offset), text)

    def _column(self, line: int, offset: int) -> int:
        return code_point_column(self._lines[line - 1], offset)

    def _factory_call(self, point: Mapping[str, Scalar]) -> str:
        factory = self._keywords["args"].value
        if isinstance(factory, ast.Lambda) and not ast.unparse(factory.args):
            return ast.unparse(factory.body)
        called = f"({ast.unparse(factory)})" if isinstance(factory, (ast.Lambda, ast.IfExp)) else ast.unparse(factory)
        return f"{called}({', '.join(f'{key}={self._literal(value)}' for key, value in point.items())})"

    def _literal(self, value: Scalar) -> str:
        """A result has a dtype, a function or a shape as its name, so the text is searched for what that named."""
        if not isinstance(value, str):
            return repr(value)
        swept = self._keywords.get("sweep")
        for node in (*(ast.walk(swept) if swept else ()), *ast.walk(self._tree)):
            is_named = isinstance(node, (ast.Attribute, ast.Name)) and ast.unparse(node).rpartition(".")[2] == value
            if is_named or (isinstance(node, ast.Constant) and node.value == value):
                return ast.unparse(node)
        with contextlib.suppress(ValueError, SyntaxError):
            if isinstance(shape := ast.literal_eval(expression_node(value)), (tuple, list)):
                return repr(shape)
        return f"torch.{value}" if _DTYPE.fullmatch(value) else repr(value)

    def _free_name(self, name: str) -> str:
        numbered = (name if number == 1 else f"{name}_{number}" for number in range(1, len(self._text)))
        return next(each for each in numbered if not re.search(rf"\b{each}(_inputs)?\b", self._text))

    def _imports_torch(self) -> bool:
        names = (each for node in self._tree.body if isinstance(node, ast.Import) for each in node.names)
        return any(each.name.partition(".")[0] == "torch" and not each.asname for each in names)


def _condition(hazard: Hazard) -> str:
    return re.sub(r"^an? |,", "", hazard.summary.removeprefix(BREAKS_ON))


def _forwarded(parameters: ast.arguments) -> str:
    words = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
    words += [f"*{parameters.vararg.arg}"] if parameters.vararg else []
    words += [f"{each.arg}={each.arg}" for each in parameters.kwonlyargs]
    return ", ".join(words + ([f"**{parameters.kwarg.arg}"] if parameters.kwarg else []))
