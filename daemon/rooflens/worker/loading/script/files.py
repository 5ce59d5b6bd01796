"""Imports a script as far as one of its sites."""

from __future__ import annotations

import ast
import builtins
import traceback
from collections.abc import Callable
from typing import Any

from rooflens.worker.common.script_sites import Script, Site
from rooflens.worker.common.source_text import decode_source
from rooflens.worker.failures import UsageError
from rooflens.worker.inputs import PoisonEmpty, seed_everything
from rooflens.worker.loading.benchmark import LoadedCase
from rooflens.worker.loading.script import editing
from rooflens.worker.loading.script.reports import Reports
from rooflens.worker.loading.script.testing import NOMINAL_MS, testing
from rooflens.worker.loading.script.timers import TimerCalls
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import Case, CaseSelector
from rooflens.worker.size_limit import TooSlow

_EXITED = (
    "The script exited with {!r} before it reached this benchmark. It is run with no command-line arguments, "
    "so give any that it requires a default."
)


def load(selector: CaseSelector, workspace: Workspace) -> list[LoadedCase]:
    reports, timers, sites = Reports(), TimerCalls(selector), list[Site]()

    def rewrite(path: str, module: ast.Module) -> None:
        if path != selector.path:
            return
        script = Script(decode_source(workspace.reads.source(path)), module)
        sites[:] = [site for site in script.runnable_sites() if list(site.lines[:2]) == selector.lines][:1]
        if not sites:
            module.body.clear()
        elif sites[0].is_report:
            editing.reach_report(module, script, sites[0])
        else:
            timers.replaceable, timers.constants = editing.reach_timer(module, script, sites[0], timers.point)
            timers.loop_variables = editing.loop_variables(module)
        hook: Callable[..., Any] = reports.hook if sites and sites[0].is_report else timers.hook
        vars(builtins)[editing.SITE_HOOK] = hook

    workspace.rewrite = rewrite
    seed_everything(0)
    try:
        # The script's other do_bench calls are answered, and their closures do not run.
        with testing().running_script(lambda *_: NOMINAL_MS), PoisonEmpty():
            workspace.import_file(selector.path)
    except SystemExit as exit:
        raise UsageError(_EXITED.format(exit.code)) from None
    except TooSlow as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        own = [frame for frame in frames if workspace.mirror.editor_path(frame.f_code.co_filename) == selector.path]
        error.sizes = timers.sizes_in(own)
        raise
    if not sites:
        return []
    site = sites[0]
    case = Case(site.name.rpartition(".")[2], site.name, site.lines[0], {})
    return reports.cases(case, selector) if site.is_report else timers.cases(case)
