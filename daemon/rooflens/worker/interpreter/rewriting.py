"""Recompiles a kernel so that Python's own constructs mean what they do to Triton's compiler.

The new code calls methods of a `Language`. Unlike Triton's rewriter, this one keeps the function's closure and adds
no names to its module.
"""

from __future__ import annotations

import ast
import functools
import inspect
import types
from typing import Any

_LANGUAGE = "_rooflens_language"


def rewrite(function: Any, language: object) -> Any:
    """File name and line numbers stay as they were."""
    function = inspect.unwrap(function)
    code = _recompile(function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    cells[_LANGUAGE] = types.CellType(language)
    closure = tuple(cells[name] for name in code.co_freevars)
    rewritten = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    rewritten.__kwdefaults__ = function.__kwdefaults__
    rewritten.__qualname__ = function.__qualname__
    return rewritten


@functools.cache
def _recompile(function: Any) -> types.CodeType:
    """Cached for the life of the process, in which the file may be edited between two checks."""
    definition = _parse(function)
    transformer = _KernelTransformer()
    definition.body = [transformer.visit(statement) for statement in definition.body]
    # Under its own name, the definition would shadow a global that the body refers to.
    definition.name = "_rooflens_kernel"
    definition.decorator_list = []

    # The enclosing function is never run: it only makes its parameters free variables of the kernel.
    module: Any = ast.parse(f"def enclosing({', '.join([_LANGUAGE, *function.__code__.co_freevars])}): pass")
    module.body[0].body = [definition]
    compiled = compile(ast.fix_missing_locations(module), function.__code__.co_filename, "exec")
    return _nested_code(_nested_code(compiled, "enclosing"), definition.name).replace(co_name=function.__name__)


def _parse(function: Any) -> ast.FunctionDef:
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise OSError(f"{function.__name__} has no source, which a GPU needs too. Define it in a file.") from None
    # An `if` takes indented source as it is. Dedenting fails on a string with a line at the margin.
    opening = "if True:\n" if lines[0][0].isspace() else "\n"
    tree = ast.increment_lineno(ast.parse(opening + "".join(lines)), first_line - 2)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == function.__code__.co_name:
            return node
    raise OSError(f"The source of {function.__name__} is not where it was defined. If its file has changed, reload it.")


def _nested_code(code: types.CodeType, name: str) -> types.CodeType:
    return next(item for item in code.co_consts if isinstance(item, types.CodeType) and item.co_name == name)


def _call(method: str, place: ast.AST, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(_LANGUAGE, ast.Load()), method, ast.Load())
    return ast.copy_location(ast.Call(function, list(args), []), place)


def _lambda(parameters: list[str], body: ast.expr) -> ast.expr:
    arguments = ast.arguments(
        posonlyargs=[], args=[ast.arg(name) for name in parameters], kwonlyargs=[], kw_defaults=[], defaults=[]
    )
    return ast.Lambda(arguments, body)


class _KernelTransformer(ast.NodeTransformer):
    def __init__(self) -> None:
        self._declared_constexprs: set[str] = set()

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("resolve", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return _call("get_attribute", node, node.value, ast.Constant(node.attr))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target = node.targets[0]
        if isinstance(target, (ast.Tuple, ast.List)):
            node.value = _call("unpack", node.value, node.value)
        elif not (isinstance(target, ast.Name) and target.id in self._declared_constexprs):
            node.value = _call("assign", node.value, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        constexpr = "constexpr" in ast.unparse(node.annotation)
        if node.value is not None:
            value = self.visit(node.value)
            node.value = value if constexpr else _call("assign", value, value)
        elif constexpr:
            self._declared_constexprs.add(ast.unparse(node.target))
        return node

    def _visit_branch(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _call("is_true", node.test, node.test)
        return node

    visit_If = visit_IfExp = visit_While = _visit_branch

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        method = "logical_and" if isinstance(node.op, ast.And) else "logical_or"
        return _call(method, node, *(_lambda([], operand) for operand in node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("logical_not", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        operands = [_call("unwrap", operand, operand) for operand in (node.left, *node.comparators)]
        if len(node.ops) == 1:
            return ast.copy_location(ast.Compare(operands[0], node.ops, operands[1:]), node)
        # a < b < c is (a < b) and (b < c), with b evaluated once.
        names = [f"operand{index}" for index in range(len(operands))]
        pairs = [
            _lambda([], ast.Compare(ast.Name(lhs, ast.Load()), [operator], [ast.Name(rhs, ast.Load())]))
            for lhs, operator, rhs in zip(names, node.ops, names[1:])
        ]
        return ast.copy_location(ast.Call(_lambda(names, _call("logical_and", node, *pairs)), operands, []), node)
