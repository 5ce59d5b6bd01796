"""`rooflens profile analyze` on saved traces."""

import json

from rigs.traces import PROFILES, needs_profiles, two_calls


@needs_profiles
def test_saved_traces_from_the_command_line(cli):
    for expected in json.loads((PROFILES / "expected.json").read_text()):
        if expected["format"] == "kineto-json":
            found = cli("profile", "analyze", PROFILES / expected["path"], "--json").json
            assert all(found[key] == expected[key] for key in ("format", "kernel_launches", "total_kernel_ns"))
            assert [each["name"] for each in found["kernels"][:1]] == list(filter(None, [expected["top_kernel"]]))


def test_a_saved_trace_in_the_terminal(cli, tmp_path):
    (tmp_path / "t.json").write_text(two_calls().text())
    assert "aten::mm [8, 16] [16, 4]" in cli("profile", "analyze", "t.json").stdout
    (tmp_path / "t.json").write_text(two_calls().text()[:300])
    done = cli("profile", "analyze", "t.json", "--json")
    assert done.returncode == 2 and "cut short" in done.json["error"]
