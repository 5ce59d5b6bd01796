"""Stops a script at one call, and leaves all that it has set as it is then: no `with` or `finally` cleans up."""

from __future__ import annotations

import ast
import builtins
import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from rooflens.worker.loading.overrides import placed
from rooflens.worker.loading.script.state import IsGoal, held_items


class _Stopped(BaseException):
    """No Exception, so that the script does not catch it."""


class Pause:
    def __init__(self) -> None:
        self.is_stopping = False
        self._open: list[contextlib.ExitStack] = []  # innermost first
        self._kept: list[contextlib.ExitStack] = []  # a generator's context would close once it is freed
        self._name = f"__rooflens_pause_{id(self)}__"  # two versions of a script may share the process
        vars(builtins)[self._name] = self

    def prepare(self, module: ast.Module, is_goal: IsGoal) -> None:
        for node in list(ast.walk(module)):
            for item in held_items(node, is_goal):
                call: Any = placed(ast.parse(f"{self._name}.hold()", mode="eval").body, item.context_expr)
                call.args, item.context_expr = [item.context_expr], call
            if isinstance(node, ast.Try) and node.finalbody and any(map(is_goal, ast.walk(node))):
                guard: Any = placed(ast.parse(f"if not {self._name}.is_stopping: pass").body[0], node.finalbody[0])
                guard.body, node.finalbody = node.finalbody, [guard]

    @contextlib.contextmanager
    def until_stopped(self) -> Iterator[None]:
        """First closes the contexts that an earlier stop left open."""
        while self._open:
            self._open.pop(0).close()
        try:
            with contextlib.suppress(_Stopped):
                yield
        finally:
            self.is_stopping = False

    def keep_open(self) -> None:
        """The contexts that are open now stay so for the rest of the job."""
        self._kept, self._open = self._open, []

    def stop(self) -> NoReturn:
        self.is_stopping = True
        raise _Stopped

    @contextlib.contextmanager
    def hold(self, context: contextlib.AbstractContextManager[Any]) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            try:
                yield stack.enter_context(context)
            except _Stopped:
                self._open.append(stack.pop_all())
                raise
