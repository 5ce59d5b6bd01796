"""The manual keeps up with the public surface."""

import json
import re
from dataclasses import fields

import typer

import rooflens
from rigs.paths import CHECKOUT
from rooflens.cli.main import app
from rooflens.lsp.client import PICK_PROBLEM, SHOW_VIEW, VS_CODE
from rooflens.lsp.job_list import JOBS, ListedJob
from rooflens.lsp.server import create_server
from rooflens.lsp.status import STATUS
from rooflens.model import results
from rooflens.model.compilation import AnnotatedListing, AnnotatedRow, AssemblyResponse, CompileResponse
from rooflens.model.hardware import Bandwidth, CardEntry, DeviceEntry, Matmul, Occupancy, Peak
from rooflens.model.operations import ModelAdvice, Operation, SourceLine
from rooflens.model.profile import Advice, ProfiledKernel
from rooflens.model.profile_responses import BenchmarkFile, CaptureResponse, RecordingResponse
from rooflens.model.targets import CheckResponse, CheckStep, TargetEntry, TargetsResponse
from rooflens.model.timeline import DeviceTimeline
from rooflens.model.trace import DispatchStep, Rates, TracedKernel, TraceResponse
from rooflens.worker.protocol import CodeChange, LineInstructions, Resources


def test_the_reference_names_everything_public():
    reference = "".join(
        (CHECKOUT / f"docs/{page}.md").read_text()
        for page in ("reference", "profiling", "reading-profiles", "results", "doctor", "models", "capture")
    )
    manifest = json.loads((CHECKOUT / "vscode-extension/package.json").read_text())
    records = [
        results.BenchReport,
        results.Result,
        results.Roof,
        results.Conditions,
        results.Baseline,
        results.Comparison,
    ]
    records += [
        TraceResponse,
        TracedKernel,
        Rates,
        DispatchStep,
        RecordingResponse,
        ProfiledKernel,
        Advice,
        Resources,
    ]
    records += [CompileResponse, AnnotatedListing, AnnotatedRow, AssemblyResponse, LineInstructions, CodeChange]
    records += [Operation, ModelAdvice, SourceLine, DeviceTimeline, BenchmarkFile, CaptureResponse]
    records += [DeviceEntry, CardEntry, Peak, Bandwidth, Matmul, Occupancy]
    records += [TargetsResponse, TargetEntry, CheckResponse, CheckStep, ListedJob]
    public = [
        STATUS,
        PICK_PROBLEM,
        JOBS,
        VS_CODE,
        SHOW_VIEW,
        *create_server().protocol.fm.commands,
        *manifest["contributes"]["configuration"]["properties"],
        *(field.name for record in records for field in fields(record) if field.name[0] != "_"),
    ]
    assert [name for name in public if f"`{name}`" not in reference] == []
    assert manifest["version"] == rooflens.__version__


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text() for page in (CHECKOUT / "docs").glob("*.md"))
    pending, missing = [typer.main.get_command(app)], []
    while pending:
        command = pending.pop()
        pending += [command.get_command(None, name) for name in getattr(command, "list_commands", lambda _: ())(None)]
        for option in (each for each in command.params if each.opts[0][0] == "-" and not each.hidden):
            if not any(re.search(rf"{flag}(?![\w-])", manual) for flag in option.opts):
                missing.append(f"{command.name} {option.opts[0]}")
    assert missing == []


def test_every_link_and_source_path_in_the_manual_leads_somewhere():
    broken = []
    for page in [*CHECKOUT.glob("*.md"), *(CHECKOUT / "docs").glob("*.md")]:
        text = page.read_text()
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            if not target.exists() or (anchor and anchor not in map(_anchor, headings)):
                broken.append(f"{page.name}: {file}#{anchor}")
        for path in (
            re.findall(r"`([\w/]+/(?:\w+\.py)?)`", text) if page.stem in ("architecture", "CONTRIBUTING") else ()
        ):
            if not any((base / path).exists() for base in (CHECKOUT, CHECKOUT / "daemon/rooflens")):
                broken.append(f"{page.name}: {path}")
    assert broken == []


def _anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
