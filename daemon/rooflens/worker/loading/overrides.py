"""Replaces the value of a variable in the user's code as it loads. Files are not changed."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from rooflens.worker.loading.sweeps import from_scalar, to_scalar
from rooflens.worker.protocol import Scalar

_Node = TypeVar("_Node", bound=ast.AST)
_THIS_MODULE = f"__import__({__name__!r}, fromlist=['like'])"


def assigned_names(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, (ast.Assign, ast.AugAssign)) or (isinstance(node, ast.AnnAssign) and node.value):
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for part in ast.walk(target):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id


def override(name: str, value: Scalar, after: ast.stmt) -> ast.stmt:
    """The statement to put after an assignment of `name`."""
    return placed(ast.parse(f"{name} = {_THIS_MODULE}.like({name}, {value!r})").body[0], after)


def override_loop(loop: ast.For | ast.comprehension, value: Scalar) -> None:
    """Makes the loop run once, with this value."""
    call = placed(ast.parse(f"{_THIS_MODULE}.only(0, {value!r})", mode="eval").body, loop.iter)
    assert isinstance(call, ast.Call)
    call.args[0], loop.iter = loop.iter, call


def like(declared: Any, value: Scalar) -> Any:
    """The swept value in the form of the one that it replaces: 64 stands for the shape (64,)."""
    given = from_scalar(value, [declared] if isinstance(declared, str) else [])
    if isinstance(declared, (tuple, list)) and len(declared) == 1 and isinstance(given, int):
        given = (given,)
    return list(given) if isinstance(declared, list) and isinstance(given, tuple) else given


def only(declared: Iterable[Any], value: Scalar) -> list[Any]:
    values = list(declared)
    return [each for each in values if to_scalar(each) == value][:1] or [like(next(iter(values), None), value)]


def placed(new: _Node, like_this: ast.AST) -> _Node:
    """Gives new code the line of the user's."""
    for node in ast.walk(new):
        ast.copy_location(node, like_this)
    return new
