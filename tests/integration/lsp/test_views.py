"""Traces, hardware and profiles, for an editor that shows views."""

import re
import sys

from rigs.lsp import PATIENCE, VSCODE_LIKE
from rooflens.targets.definitions import Definitions

WITH_VIEWS = {**VSCODE_LIKE, "experimental": {"rooflens/showView": True}}


def words(view):
    return re.sub("<[^>]+>", " ", re.search("<main>.*</main>", view["html"], re.DOTALL)[0])


def test_hardware_and_traces_are_views_that_name_their_subject(connect, home):
    home.mkdir(exist_ok=True)
    Definitions(home / "targets.toml").add("box", {"launcher": ["env"], "python": sys.executable})
    client = connect(capabilities=WITH_VIEWS, settings=lambda _: {"target": "box", "device": "cpu"})
    (cpu,) = client.answer("hardware")["devices"]
    for expression in ("A + A", "A * A", "A + A"):
        assert client.answer("trace", expression=expression, shapes={"A": [8]})["error"] is None
    hardware, *traces = client.received("rooflens/showView")
    assert not client.received("window/showDocument")

    said, peaks = words(hardware), {each["name"].partition(",")[0]: each for each in cpu["peaks"]}
    assert hardware["title"] == "Hardware: box" and "used for benchmarks on box" in said and " here" not in said
    assert peaks["cache"]["origin"] == "measured" and peaks["cache"]["name"] in said
    assert ("GFLOP/s" if peaks["float32"]["value"] < 1 else "TFLOP/s") in said

    assert [each["title"] for each in traces] == ["Trace: A + A on box", "Trace: A * A on box", "Trace: A + A on box"]
    assert traces[0]["id"] == traces[2]["id"] != traces[1]["id"]
    assert "aten::mul" in words(traces[1]) and "From the cache" in words(traces[2])


def test_a_reports_lens_shows_it_and_a_second_report_leaves_the_first(connect, tmp_path):
    client, source = connect(capabilities=WITH_VIEWS), tmp_path / "k.cu"
    client.open(source, "__global__ void shift(float* x) {}\n")
    for name in ("scale", "shift"):
        report = tmp_path / f"{name}.stats.csv"
        report.write_text(f"Name,Calls,TotalDurationNs,AverageNs,Percentage\n{name},4,8000,2000,100.0\n")
        assert client.answer("profile", file=str(report), show=False)["error"] is None
        report.unlink()  # so only what is held can be shown
    (lens,) = [each["command"] for each in client.lenses(source) if "× 4 launches" in each["command"]["title"]]
    shown = client.execute(lens["command"], {**lens["arguments"][0], "show": False}).result(PATIENCE)
    assert "<h1>shift.stats.csv</h1>" in shown["html"]
    first, _ = sorted(re.findall('data-file="([^"]+)"', client.answer("report", show=False)["html"]))
    assert "<h1>scale.stats.csv</h1>" in client.answer("profile", action="show", file=first, show=False)["html"]
    (clear,) = [each["command"] for each in client.actions(source, 0) if each["title"] == "Clear profiles"]
    client.execute(clear["command"], *clear["arguments"]).result(PATIENCE)
    assert "data-file" not in client.answer("report", show=False)["html"]
