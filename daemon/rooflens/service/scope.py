"""What a use case works with: the service's shared parts, and one request's context."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rooflens.config.settings import Settings
from rooflens.errors import CannotRun
from rooflens.model.response import CANCELLED, TargetResponse
from rooflens.service.context import Context
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.fanout import combined, together
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions, resolve_options
from rooflens.service.requests import TargetRequest
from rooflens.store.database import Store
from rooflens.targets.pool import Pool
from rooflens.targets.target import LOCAL, Target
from rooflens.worker import protocol


@dataclass
class Scope:
    context: Context
    pool: Pool
    store: Store
    roofs: Roofs

    def options(self, request: TargetRequest, near: Path | None = None) -> list[JobOptions]:
        """One for each target. `near` is a folder in the project whose settings apply."""
        editor, python = self.context.editor, request.python and os.fspath(request.python)
        python = os.path.abspath(python) if python and python.startswith(".") else python
        choices: list[Settings] = [request, editor.settings] if editor else [request]
        chosen = resolve_options(near or self.context.folder, python or (editor and editor.python) or None, *choices)
        # The editor's interpreter is on this machine, but one that a request names is meant for every target.
        return [
            replace(each, target=replace(each.target, python=python)) if python and each.target.name != LOCAL else each
            for each in chosen
        ]

    def runner(self, options: JobOptions) -> Runner:
        return Runner(self.pool, options, partial(self._relay, options.target))

    async def on_each_target(
        self, request: TargetRequest, work: Callable[[Runner], Awaitable[TargetResponse]], near: Path | None = None
    ) -> TargetResponse:
        """The targets work at once, and one that fails takes nothing from the others."""
        chosen, kind = self.options(request, near), request.response
        assert issubclass(kind, TargetResponse)
        responses = {each.target.name: kind(error=CANCELLED) for each in chosen}

        async def on_one(options: JobOptions) -> None:
            try:
                responses[options.target.name] = await work(self.runner(options))
            except CannotRun as error:
                responses[options.target.name] = kind(error=str(error))

        with contextlib.suppress(asyncio.CancelledError):  # those that had not finished say so
            await together(list(map(on_one, chosen)))
        for name, response in responses.items():
            response.target = name
        return combined(list(responses.values()))

    def _relay(self, target: Target, event: protocol.Event) -> None:
        if isinstance(event, protocol.Stage):
            self.context.observer.progress(target.label + event.name, 0.0)
            self.context.observer.stage(target.name, None, event)
        elif isinstance(event, protocol.Output):
            self.context.observer.output(event.text, target.label)
