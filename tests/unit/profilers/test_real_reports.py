"""Real reports, against figures that were worked out apart from these readers."""

import json

import pytest

from rigs.reports import answered, read_with_tools
from rigs.traces import PROFILES, needs_profiles
from rooflens.present.terminal.profile import analysis

pytestmark = needs_profiles
EXPECTED = json.loads((PROFILES / "expected.json").read_text()) if PROFILES.is_dir() else []


@pytest.mark.parametrize("expected", EXPECTED or [{"path": "absent"}], ids=lambda entry: entry["path"])
def test_a_real_report_gives_the_expected_figures(expected, tmp_path):
    answer = answered(read_with_tools(PROFILES / expected["path"], tmp_path))
    found = json.loads(json.dumps(answer.to_json(), allow_nan=False))
    top = found["kernels"][0] if found["total_kernel_ns"] else {}
    found["distinct_kernels"] = None if found["kernel_launches"] is None else len(found["kernels"])
    found |= {"top_kernel": top.get("name"), "top_kernel_ns": top.get("total_ns")}
    wanted = {key: value for key, value in expected.items() if key not in ("path", "note")}
    assert {key: found[key] for key in wanted} == wanted
    assert not any("cut short" in note or "spreadsheet" in note for note in answer.notes)
    assert max(map(len, analysis(answer).splitlines())) <= 160
