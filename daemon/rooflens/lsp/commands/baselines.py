"""`rooflens.baseline` and `rooflens.diffBaseline`."""

from __future__ import annotations

from rooflens.config.files import write_whole
from rooflens.config.paths import data_path
from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.state import SessionState
from rooflens.lsp.stored_results import StoredResults
from rooflens.model.baselines import BaselineResponse, DiffResponse
from rooflens.model.response import Response
from rooflens.present import text
from rooflens.present.terminal.baselines import done
from rooflens.service.requests import BaselineRequest, DiffRequest, Subject


async def act(tools: CommandTools, stored: StoredResults, arguments: Arguments) -> Response:
    subject, action = arguments.subject(), arguments.get("action")
    request = tools.jobs.request(BaselineRequest, arguments, paths=[subject])
    assert isinstance(request, BaselineRequest)
    if action in ("accept", "pin") and request.run is None:
        await stored.reload(subject.path)
        _require_measured(tools.state, subject, request)
    response = await tools.jobs.ask(request, arguments)
    await stored.reload(subject.path)
    for outcome in response.succeeded(BaselineResponse):
        if action not in (None, "show", "accept"):  # after accepting, the warning goes, which says enough
            tools.editor.tell(done(action, outcome))
    tools.messages.report(response)
    return response


def _require_measured(state: SessionState, subject: Subject, request: BaselineRequest) -> None:
    """The latest run would become the baseline, but the user means the code that they see."""
    for kernel in state.kernels_at(subject):
        document = state.document(subject.path)
        named = [each for each in state.on_all_targets(document, kernel) if each.target in (request.target or ())]
        for entry in named or filter(None, [state.entry(document, kernel)]):
            if changed := state.edit_since(document, kernel, entry):
                since = f"{changed} has changed since {kernel.id} was measured{text.on(entry.target)}"
                raise CannotRun(f"Benchmark it first, then {request.action} it: {since}.")


async def diff(tools: CommandTools, arguments: Arguments) -> Response:
    response = await tools.jobs.ask(DiffRequest(subject=arguments.subject()), arguments)
    for found in response.succeeded(DiffResponse):
        if not found.files:
            tools.editor.tell(f"The source of {arguments.kernel or 'this kernel'} is the same as its baseline's.")
        elif arguments.show:
            write_whole(patch := data_path("baseline.diff"), "".join(file.diff for file in found.files))
            await tools.editor.show_file(patch)
    tools.messages.report(response)
    return response
