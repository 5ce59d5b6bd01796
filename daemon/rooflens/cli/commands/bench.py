"""`rooflens bench`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from rooflens.cli.consent import ask_in_terminal
from rooflens.cli.options import Device, Json, Problem, Python, Targets, Timeout, new_app
from rooflens.cli.run import is_long_wait, leave
from rooflens.cli.streams import output_width
from rooflens.errors import CannotRun
from rooflens.model.response import Response
from rooflens.model.results import BenchReport, Result
from rooflens.present import columns, text, width
from rooflens.present.export.files import FORMATS, ReportFiles
from rooflens.present.headline import verdict
from rooflens.present.terminal.bench import print_report
from rooflens.service import blocking
from rooflens.service.context import Context, Observer
from rooflens.service.requests import BenchRequest
from rooflens.targets.link import UnknownHost

RESPONSE = BenchReport
app = new_app()


@app.command()
def bench(
    paths: Annotated[list[str], typer.Argument(metavar="PATH[::NAME]", help="Files, folders or single kernels.")],
    as_json: Json = False,
    against: Annotated[str | None, typer.Option(metavar="GITREF", help="Run in turns with that version.")] = None,
    compare: Annotated[Path | None, typer.Option(metavar="FILE", help="Compare with saved results.")] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="The smallest change that counts. By default, 3.")
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(
            metavar="LEVEL",
            help="basic: given inputs. normal (default): awkward ones too. thorough: also NaN, empty, sanitizers.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Also fail for a hazard, or anything unchecked, inconclusive or not compared."),
    ] = False,
    rank: Annotated[bool, typer.Option("--rank", help="Time the variants of one op against each other.")] = False,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Spread the work over N GPUs, or N allocations of a launcher.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results, for --compare.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a summary for a pull request; - prints it instead.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV; - prints it instead.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Replace a sweep's values or a file's sizes: n=4K,64M. Repeatable."),
    ] = None,
    problem: Problem = None,
    ref: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER", help="The provider that a perf_report's others are checked against."),
    ] = None,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Check and time kernels, and compare them with their baselines.

    It takes decorated functions, perf_report and do_bench scripts, KernelBench files and GPU MODE submissions.

    Exit status: 0 all is well; 1 a kernel is wrong, failed, timed out or is slower; 2 the command could not run.
    """
    flags = dict(locals())
    files = ReportFiles({"save": save, "csv": csv, "markdown": markdown}, as_json)
    report: Response
    try:
        files.check()
        # Redrawn only when there is news: an animation would compete with the timing.
        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            progress = _Progress(live)
            report = blocking.handle(BenchRequest, flags, Context(Path.cwd(), progress), progress.ask)
    except CannotRun as error:
        report = BenchReport(error=str(error))
    assert isinstance(report, BenchReport)
    files.write(report)
    if files.printed:
        sys.stdout.write(FORMATS[files.printed](report))
    else:
        with width.limited_to(output_width()):
            print_report(report, Console())
    leave(report)


class _Progress(Observer):
    def __init__(self, live: Live) -> None:
        self._live = live

    async def ask(self, host: UnknownHost) -> bool:
        self._live.stop()
        try:
            return await ask_in_terminal((), host)
        finally:
            self._live.start()

    def progress(self, message: str, fraction: float) -> None:
        line = Text(text.one_line(message), "dim")
        self._live.update(line, refresh=True)
        if is_long_wait(message) and not self._live.console.is_terminal:
            self._live.console.print(line, soft_wrap=True)

    def output(self, printed: str, label: str) -> None:
        self._live.console.print(Text.from_ansi(printed.removesuffix("\n")), soft_wrap=True)

    def result(self, result: Result) -> None:
        if not self._live.console.is_terminal:  # a log gets a line for each result instead
            self._live.console.print(Text(f"{columns.title(result)}: {verdict(result)}"), soft_wrap=True)
