"""The Python front: `rooflens.run` and `rooflens.measure`. Their results print as tables."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport, Result
from rooflens.present import notebook, text
from rooflens.present.export.files import FORMATS, ReportFiles
from rooflens.present.terminal.bench import report_text
from rooflens.service import blocking
from rooflens.service.bench.live import live_result
from rooflens.service.context import Context, Observer
from rooflens.service.requests import BenchRequest
from rooflens.worker.protocol import WAITING_FOR_DEVICE

FLAGS = (
    "against",
    "compare",
    "threshold",
    "check",
    "strict",
    "rank",
    "workers",
    "sweep",
    "problem",
    "ref",
    "device",
    "timeout",
    "python",
    "target",
    *FORMATS,
)


class PrintableResult(Result):
    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return report_text(BenchReport([self]))

    def _repr_html_(self) -> str:
        return notebook.table(BenchReport([self]))


class PrintableReport(BenchReport):
    def __repr__(self) -> str:
        return report_text(self)

    def _repr_html_(self) -> str:
        return notebook.table(self)


class _Output(Observer):
    def progress(self, message: str, fraction: float) -> None:
        if WAITING_FOR_DEVICE in message:
            print(f"rooflens: {text.one_line(message)}", file=sys.stderr)

    def output(self, printed: str, label: str) -> None:
        sys.stderr.write(printed)


def run(paths: Sequence[Any], flags: Mapping[str, Any]) -> PrintableReport:
    if unknown := [name for name in flags if name not in FLAGS]:
        raise TypeError(f"rooflens.run has no keyword {unknown[0]}. It takes {', '.join(FLAGS)}.")
    files = ReportFiles({name: flags.get(name) for name in FORMATS})
    try:
        files.check()
    except CannotRun as error:
        return PrintableReport(error=str(error))
    device = flags.get("device")
    fields = {**flags, "paths": paths, "device": device if device is None else str(device)}  # a torch.device too
    report = blocking.handle(BenchRequest, fields, Context(Path.cwd(), _Output()))
    assert isinstance(report, BenchReport)
    if report.cancelled:
        raise KeyboardInterrupt
    files.write(report)
    if files.printed:
        sys.stdout.write(FORMATS[files.printed](report))
    return PrintableReport(**{**vars(report), "results": [PrintableResult(**vars(each)) for each in report.results]})


def measure(function: Callable[..., Any], options: dict[str, Any]) -> PrintableResult:
    from rooflens.worker import in_process  # it imports torch, which `run` does without

    return PrintableResult(**vars(live_result(*in_process.measure(function, options))))
