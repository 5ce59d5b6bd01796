"""`rooflens.trace`, the expression at the cursor, and the hover on an expression that has been traced."""

from __future__ import annotations

import ast
import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lsprotocol import types
from pydantic import Field, field_validator

from rooflens.config.paths import project_root
from rooflens.discovery.expressions.operands import read_operands
from rooflens.discovery.expressions.parsing import (
    LONGEST,
    normal_form,
    operations_at,
    parse_expression,
    starting_expression,
)
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments, document_of, parse_as, source_of
from rooflens.lsp.documents import Document
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.state import SessionState, ShownTrace
from rooflens.model.response import SCHEMA, Response
from rooflens.model.trace import Trace, TraceResponse
from rooflens.present.terminal import trace as shown
from rooflens.present.terminal.targets import side_by_side
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.fanout import combined
from rooflens.service.jobs.runner import Runner
from rooflens.service.trace import cache
from rooflens.service.trace.run import Tracer, TraceRequest, fill
from rooflens.worker.protocol import BenchJob

MOST_IN_HOVER = 4


class TraceArguments(Arguments):
    expression: str | None = None
    shapes: dict[str, str] = Field(default_factory=dict)
    dtype: str | None = None
    dtypes: dict[str, str] = Field(default_factory=dict)
    warmup: int | None = None
    runs: int | None = None
    hardware: str | None = None
    compile: bool = False
    cache: Literal["use", "refresh", "off"] = "use"
    share: bool = False
    verbose: bool = False
    character: int = 0

    @field_validator("shapes", mode="before")
    @classmethod
    def _lists_as_text(cls, shapes: Any) -> Any:
        if not isinstance(shapes, dict):
            return shapes
        return {
            name: f"({','.join(map(str, each))})" if isinstance(each, list) else each for name, each in shapes.items()
        }


class TraceCommands:
    def __init__(
        self, editor: Editor, state: SessionState, jobs: JobRunner, roofs: Roofs, changed: Callable[[], None]
    ) -> None:
        self._editor = editor
        self._state = state
        self._jobs = jobs
        self._roofs = roofs
        self._changed = changed

    async def trace(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse_as(TraceArguments, raw)
            source = None if arguments.expression is not None else self._source(arguments)
        except CannotRun as error:
            return self._jobs.refuse(TraceResponse(), error)
        request = TraceRequest(
            **arguments.model_dump(include=set(TraceRequest.__dataclass_fields__), exclude_none=True)
        )

        async def work(answer: TraceResponse, runner: Runner) -> None:
            tracer, near = Tracer(answer, request, runner, self._roofs), self._jobs.near(arguments)
            await (tracer.kernel(source) if source else tracer.expression(self._root(near)))

        answers = await self._jobs.run(TraceResponse, arguments, work)
        if traced := [each for each in answers if not each.error]:
            self._state.traced = ShownTrace(traced, {source.path: source.buffers[source.path]} if source else {})
            self._changed()
        if arguments.show:
            page = side_by_side(combined(answers), lambda each: shown.traces(each, "Repeat the Last Trace"))
            await self._jobs.show("trace", page, "; ".join(shown.summary(each) for each in answers if not each.error))
        return combined(answers).to_json()

    def expression(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        """The given expression, or the one at a position, with the names that need shapes. Checks any given."""
        text = None
        try:
            arguments = parse_as(TraceArguments, raw)
            text = arguments.expression
            if text is None:
                document, line = document_of(self._state, arguments), (arguments.line or 0) + 1
                tree = document.syntax_tree()
                column = document.byte_column(line, arguments.character)
                text = starting_expression(tree, line, column) if tree else None
            found = parse_expression(text or "", arguments.shapes)
            if arguments.shapes:
                read_operands(found.names, arguments.shapes, arguments.dtypes)
        except CannotRun as error:
            return {**Response(error=str(error)).to_json(), "expression": text, "names": []}
        return {"schema": SCHEMA, "warnings": [], "error": None, "expression": found.text, "names": list(found.names)}

    async def hover(self, document: Document, position: types.Position) -> types.Hover | None:
        if document.path.suffix != ".py":
            return None
        root = self._root(document.path)
        if not await asyncio.to_thread(cache.has_any, root):
            return None
        tree, line = document.syntax_tree(), position.line + 1
        around = operations_at(tree, line, document.byte_column(line, position.character)) if tree else []
        for expression in filter(None, map(_normal_form, around[:8])):
            records = await asyncio.to_thread(partial(cache.of_expression, expression, root, MOST_IN_HOVER))
            found = []
            for record, shared in records:
                trace = Trace(expression, from_cache=True, shared=shared)
                await fill(trace, record.dispatch, self._roofs, None, {}, record.dispatch.device)
                found.append((trace, record.compiled))
            if found:
                return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, shown.hover(expression, found)))
        return None

    def _root(self, path: Path) -> Path:
        return project_root(path, self._editor.folders(path)[1])

    def _source(self, arguments: TraceArguments) -> BenchJob:
        if arguments.uri is None:
            raise CannotRun('The command takes an object such as {"expression": "A @ A", "shapes": {"A": [512, 512]}}.')
        return source_of(self._state, self._editor, arguments)


def _normal_form(node: ast.expr) -> str | None:
    try:
        text = normal_form(node)
    except (RecursionError, SyntaxError, ValueError):
        return None
    return text if len(text) <= LONGEST else None
