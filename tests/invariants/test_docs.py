"""The manual keeps up with the public surface."""

import json
from dataclasses import fields

import rooflens
from rigs.paths import CHECKOUT
from rooflens.lsp.client import STATUS
from rooflens.lsp.server import create_server
from rooflens.model import results
from rooflens.model.hardware import Bandwidth, CardEntry, DeviceEntry, Matmul, Occupancy, Peak
from rooflens.model.profile import Advice, ProfiledKernel
from rooflens.model.profile_responses import RecordingResponse
from rooflens.model.targets import CheckResponse, CheckStep, TargetEntry, TargetsResponse
from rooflens.model.trace import DispatchStep, Rates, TracedKernel, TraceResponse
from rooflens.worker.protocol import Resources


def test_the_reference_names_everything_public():
    reference = "".join(
        (CHECKOUT / f"docs/{page}.md").read_text()
        for page in ("reference", "profiling", "reading-profiles", "results", "doctor")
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
    records += [DeviceEntry, CardEntry, Peak, Bandwidth, Matmul, Occupancy]
    records += [TargetsResponse, TargetEntry, CheckResponse, CheckStep]
    public = [
        STATUS,
        *create_server().protocol.fm.commands,
        *manifest["contributes"]["configuration"]["properties"],
        *(field.name for record in records for field in fields(record) if field.name[0] != "_"),
    ]
    assert [name for name in public if f"`{name}`" not in reference] == []
    assert manifest["version"] == rooflens.__version__
