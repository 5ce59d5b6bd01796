"""Imports a script as far as one of its sites."""

from __future__ import annotations

import ast
import builtins
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any

from rooflens.worker.common.script_sites import Script, Site
from rooflens.worker.common.source_text import decode_source
from rooflens.worker.failures import UsageError
from rooflens.worker.loading.benchmark import LoadedCase
from rooflens.worker.loading.script import editing
from rooflens.worker.loading.script.pausing import Pause
from rooflens.worker.loading.script.reports import Reports
from rooflens.worker.loading.script.testing import NOMINAL_MS, seed_script, testing
from rooflens.worker.loading.script.timers import TimerCalls
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import Case, CaseSelector
from rooflens.worker.size_limit import TooSlow

_EXITED = (
    "The script exited with {!r} before it reached this benchmark. It is run with no command-line arguments, "
    "so give any that it requires a default."
)


def load(selector: CaseSelector, workspace: Workspace) -> list[LoadedCase]:
    return _ScriptFile(selector, workspace).cases()


class _ScriptFile:
    def __init__(self, selector: CaseSelector, workspace: Workspace) -> None:
        self._selector = selector
        self._workspace = workspace
        self._pause = Pause()
        self._reports = Reports(self._import_again, self._pause)
        self._timers = TimerCalls(selector, self._import_again, self._pause)
        self._site: Site | None = None
        self._module_name = ""

    def cases(self) -> list[LoadedCase]:
        self._import()
        if (site := self._site) is None:
            return []
        case = Case(site.name.rpartition(".")[2], site.name, site.lines[0], {})
        return self._reports.cases(case, self._selector) if site.is_report else self._timers.cases(case)

    def _import(self) -> None:
        self._workspace.rewrite, testing().on_run = self._rewrite, self._reports.on_run
        seed_script(0)
        try:
            with testing().running_script(self._on_other_timer), PoisonEmpty(), self._pause.until_stopped():
                self._module_name = self._workspace.import_file(self._selector.path).__name__
        except SystemExit as exit:
            raise UsageError(_EXITED.format(exit.code)) from None
        except TooSlow as error:
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            error.sizes = self._timers.sizes_in(list(filter(self._is_own, frames)))
            raise

    def _import_again(self) -> None:
        sys.modules.pop(self._module_name, None)
        self._import()

    def _rewrite(self, path: str, module: ast.Module) -> None:
        if path != self._selector.path:
            return
        script = Script(decode_source(self._workspace.reads.source(path)), module)
        self._site = next((each for each in script.runnable_sites() if [*each.lines[:2]] == self._selector.lines), None)
        if self._site is None:
            module.body.clear()
        elif self._site.is_report:
            self._reports.edited = editing.reach_report(module, script, self._site, self._pause)
            vars(builtins)[editing.SITE_HOOK] = self._reports.hook
        else:
            self._timers.edited = editing.reach_timer(module, script, self._site, self._pause, self._timers.point)
            vars(builtins)[editing.SITE_HOOK] = self._timers.hook

    def _on_other_timer(self, _closure: Callable[[], Any], frame: types.FrameType) -> float | None:
        """The script's other closures do not run. A call from another file is a tuner's, which needs a real time."""
        return NOMINAL_MS if self._is_own(frame) else None

    def _is_own(self, frame: types.FrameType) -> bool:
        return self._workspace.mirror.editor_path(frame.f_code.co_filename) == self._selector.path
