"""An expression to trace: its normal form, the tensors that it names, and where one stands in a file."""

from __future__ import annotations

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rooflens.discovery.expressions.scalars import scalar_names
from rooflens.discovery.syntax import expression_node, statement_nodes
from rooflens.errors import CannotRun
from rooflens.worker.protocol import BUILD_MODULE

MODULES = ("torch", "F", "nn", "math")
LONGEST = 10_000  # characters

_TYPES = ("int", "float", "bool", "complex")  # builtins that are arguments as they stand
_SELF = "self_of_"  # `self.weight` is a tensor's name, and this makes an identifier of it
_OPERATIONS = (ast.Call, ast.BinOp, ast.Subscript, ast.Compare, ast.UnaryOp)


@dataclass(frozen=True)
class Expression:
    text: str  # the same for every layout and for every way to spell torch.nn.functional
    names: tuple[str, ...]  # that it needs to be given, as they first appear
    scalars: tuple[str, ...]  # those that stand where torch takes no tensor
    source: str  # `text`, with an identifier for each name

    def as_lambda(self, values: Mapping[str, str]) -> str:
        """A lambda that takes the tensors. `values` has the source text of each name that is no tensor.

        A module is built once, outside it: initialising its weights is no part of a call.
        """
        bound = {_identifier(name): value for name, value in values.items()}
        tensors = [_identifier(name) for name in self.names if name not in values]
        hoister = _HoistModules({*MODULES, *bound} - set(tensors))
        code = f"lambda {', '.join(tensors)}: ({ast.unparse(hoister.visit(expression_node(self.source)))})"
        if built := ", ".join(f"{name}={BUILD_MODULE}({source})" for name, source in hoister.modules.items()):
            code = f"(lambda {built}: {code})()"
        return f"(lambda {', '.join(bound)}: {code})({', '.join(bound.values())})" if bound else code


def parse_expression(given: str, shaped: Collection[str] = ()) -> Expression:
    """A name in `shaped` is an operand, even if it is F or a builtin's."""
    if len(given) > LONGEST:
        raise CannotRun(f"The expression is over the limit of {LONGEST:,} characters. Trace a decorated kernel.")
    if not given.strip():
        raise CannotRun('The expression is empty. Give one such as "torch.matmul(A, B)".')
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = _parse(given.strip().removeprefix("\ufeff"))
            text = ast.unparse(tree) if "F" in shaped else normal_form(tree)
            body = _SelfAsName().visit(expression_node(text))
            source = ast.unparse(body)
            free = _free_names(symtable.symtable(f"lambda: ({source})", "", "eval"))
    except SyntaxError as error:
        raise CannotRun(f"{given.strip()[:200]!r} is not one Python expression: {error.msg}. Correct it.") from error
    except (RecursionError, MemoryError, ValueError) as error:
        raise CannotRun("The expression nests too deeply, or is not text. Trace a decorated kernel.") from error
    called = {node.func.id for node in ast.walk(body) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    mentions = sorted((node for node in ast.walk(body) if isinstance(node, ast.Name)), key=lambda node: node.col_offset)
    known = {*MODULES, *_TYPES, *(name for name in called if hasattr(builtins, name))} - set(shaped)
    operands = [name for name in dict.fromkeys(node.id for node in mentions) if name in free and name not in known]
    if unknown := [name for name in operands if name in called]:
        raise CannotRun(
            f"{_shown(unknown[0])} is called, but an expression knows only {', '.join(MODULES)} and its tensors. "
            "Spell it with those, or trace a decorated kernel that calls it."
        )
    in_scalar_places = scalar_names(body)
    scalars = tuple(_shown(name) for name in operands if name in in_scalar_places)
    return Expression(text, tuple(map(_shown, operands)), scalars, source)


def normal_form(node: ast.expr) -> str:
    return ast.unparse(_ShortFunctional().visit(expression_node(ast.unparse(node))))


def operations_at(tree: ast.AST, line: int, byte_column: int) -> list[ast.expr]:
    """The calls and operators around a position, innermost first."""
    found = []
    node: ast.AST | None = tree
    while node is not None:
        if isinstance(node, _OPERATIONS):
            found.append(node)
        node = next((child for child in _placed_children(node) if _covers(child, line, byte_column)), None)
    return list(found[::-1])


def starting_expression(tree: ast.AST, line: int, byte_column: int) -> str | None:
    """The call under the cursor; failing that an operator, or else the outermost of either on its line."""
    around = operations_at(tree, line, byte_column)
    on_line = (node for node in ast.walk(tree) if isinstance(node, _OPERATIONS) and node.lineno == line)
    meant = (node for node in around if isinstance(node, ast.Call) or isinstance(getattr(node, "op", 0), ast.MatMult))
    chosen = next(meant, None) or (around[-1] if around else next(on_line, None))
    return ast.unparse(chosen) if chosen else None


def _parse(text: str) -> ast.expr:
    """A selection often takes in a `return`, an assignment, or the lines of a method chain."""
    try:
        (statement,) = statement_nodes(text)
        if isinstance(statement, (ast.Return, ast.Assign, ast.Expr)) and statement.value:
            return statement.value
    except (SyntaxError, ValueError):
        if "\n" in text:
            return expression_node(f"(\n{text}\n)")
    return expression_node(text)


def _free_names(table: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return own.union(*map(_free_names, table.get_children()))


def _shown(name: str) -> str:
    return name.replace(_SELF, "self.", 1) if name.startswith(_SELF) else name


def _identifier(name: str) -> str:
    return name.replace("self.", _SELF, 1)


def _placed_children(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "lineno") else _placed_children(child)


def _covers(node: ast.AST, line: int, column: int) -> bool:
    parts: list[Any] = [*getattr(node, "decorator_list", ()), node]
    first, last = parts[0], parts[-1]
    return bool((first.lineno, first.col_offset) <= (line, column) <= (last.end_lineno, last.end_col_offset))


class _ShortFunctional(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "functional" and ast.unparse(node.value) in ("torch.nn", "nn"):
            return ast.Name("F", ast.Load())
        return self.generic_visit(node)


class _HoistModules(ast.NodeTransformer):
    def __init__(self, constants: set[str]) -> None:
        self.modules: dict[str, str] = {}
        self._constants = constants

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_module = isinstance(node.func, ast.Attribute) and re.fullmatch(
            r"(torch\.)?nn\.[A-Z]\w*", ast.unparse(node.func)
        )
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} if is_module else set()
        if not is_module or not names <= self._constants:
            return self.generic_visit(node)
        name = f"module_number_{len(self.modules)}"
        self.modules[name] = ast.unparse(node)
        return ast.Name(name, ast.Load())


class _SelfAsName(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == "self":
            return ast.copy_location(ast.Name(_SELF + node.attr, ast.Load()), node)
        return self.generic_visit(node)
