"""What every group of commands works with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rooflens.lsp.client import SHOW_VIEW, Editor
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.messages import Messages
from rooflens.lsp.state import SessionState
from rooflens.model.response import Response
from rooflens.present.page.views import View
from rooflens.present.terminal.targets import side_by_side
from rooflens.service.queries import Queries


@dataclass
class CommandTools:
    editor: Editor
    state: SessionState
    jobs: JobRunner
    queries: Queries
    messages: Messages
    changed: Callable[[], None]  # redraws lenses and diagnostics

    async def deliver(
        self,
        response: Response,
        arguments: Arguments,
        name: str,
        show: Callable[[Any], str],
        summary: str = "",
        views: Callable[[], Sequence[View]] = tuple,
    ) -> Response:
        """Reports its warnings and error, and opens its views or else its text, unless the caller shows it itself."""
        self.messages.report(response)
        if arguments.show and self.editor.has_views and (built := views()):
            for view in built:
                self.editor.notify(SHOW_VIEW, asdict(view))
        elif arguments.show:
            await self.messages.show(name, self.editor.reworded(side_by_side(response, show)), summary)
        return response
