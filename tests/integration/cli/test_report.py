"""The results page, from the command line and from the language server. Runs come from the stored H100 ones."""

import copy
import csv
import io
import itertools
import json
import math
import re
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from rigs import stored_kernels
from rigs.history import store
from rigs.lsp import VSCODE_LIKE, wait_for
from rigs.paths import FORMATS
from rigs.reports import as_csv
from rigs.service import transact
from rooflens.analysis.roofline import Timed, place, placed
from rooflens.cli.main import app
from rooflens.model.results import BenchReport
from rooflens.present.export.csv_table import to_csv
from rooflens.present.page.layout import width_of
from rooflens.present.page.roofs import SIZES
from rooflens.service.hardware.roofs import load_table
from rooflens.service.trace import cache
from rooflens.store import runs
from rooflens.store.database import Store
from rooflens.store.runs import Point, Run, RunRecord
from rooflens.store.snapshots import Snapshot
from rooflens.worker.protocol import Ceilings, Work

HOSTILE = ["</title><img src=x onerror=alert(1)>\"'", "[run](command:workbench.action.quit)", "=HYPERLINK(A1)"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A baseline, and the slower run after it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOFLENS_HOME", str(shutil.copytree(FORMATS / "1", tmp_path_factory.mktemp("h100") / "home")))
        return [transact(partial(runs.by_number, number=number)) for number in (1, 2)]


@pytest.fixture
def keep(recorded, home, tmp_path, monkeypatch):
    """Stores a recorded run as one of a file here, with a point for each of `changes`."""
    monkeypatch.chdir(tmp_path)

    def keep(*changes, file="k.py", which=1):
        path, run = tmp_path / file, recorded[which]
        path.parent.mkdir(exist_ok=True)
        path.write_text(text := run.snapshot.texts[run.point.path])
        results = [replace(copy.deepcopy(run.result), path=str(path), **change) for change in changes or [{}]]
        snapshot = Snapshot(str(path), {str(path): text})
        batch = [Run(Point.of(result, "row_sum", False), RunRecord(result), snapshot) for result in results]
        if all(result.status == "ok" for result in results):
            store(*batch)
        else:
            transact(partial(runs.add, runs=batch), write=True)
        return results[0]

    return keep


def run(*arguments):
    done = CliRunner().invoke(app, ["report", "--json", *map(str, arguments)], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout.splitlines()[0])


def body_of(html):
    return ElementTree.fromstring(re.search("<main>.*</main>", html, re.DOTALL)[0])


def report(*arguments):
    status, answer = run(*arguments)
    assert status == 0, answer["error"]
    return body_of(Path(answer["file"]).read_text())


def words(element):
    return "".join(element.itertext())


def having(element, kind):
    return [each for each in element.iter() if kind in each.get("class", "").split()]


def figures(page, caption):
    return [
        each
        for each in page.iter("figure")
        if "narrow" not in each.get("class", "") and caption in each.findtext("figcaption")
    ]


def chart(page, caption):
    (figure,) = figures(page, caption)
    return figure.find("div/svg")


def height(svg, shape):
    """Of the first such mark: its offset from the spot that it is pinned to."""
    pin, mark = next((pin, mark) for pin in svg.findall("svg") for mark in having(pin, shape))
    return float(pin.get("y")) + float(re.match(r"M\S+ ([\d.-]+)", mark.get("d"))[1])


def rows(page, nth=0):
    table = list(page.iter("table"))[nth]
    return [dict(zip(map(words, table.iter("th")), row)) for row in table.find("tbody")]


def rate_at(svg, y):
    """Read off the vertical axis, as a person would."""
    ticks = [
        (float(t.get("y")) - 4, math.log(float(t.text)))
        for t in having(svg, "axis")[0]
        if t.get("text-anchor") == "end"
    ]
    (y0, v0), (y1, v1) = ticks[0], ticks[-1]
    return math.exp(v0 + (y - y0) * (v1 - v0) / (y1 - y0))


def test_the_roofline_puts_each_mark_at_its_value_under_both_roofs(keep, recorded):
    old = recorded[1].result
    work = Work(old.flops, old.bytes, dtype="float32", unit="vector")
    sheet = place(Timed(old.median_us, work, old.device, True), Ceilings([], {}), load_table().named("H100 SXM"))
    sheet.roofs.append(replace(old.roof, pct=old.pct_roofline))
    new = placed(old, sheet)
    keep({"roofs": new.roofs, "roof": new.roof, "pct_roofline": new.pct_roofline})
    svg = chart(page := report(), "NVIDIA H100")
    expected = {
        "triangle": old.tflops,
        "diamond": old.flops / old.ref_median_us / 1e6,
        "square": old.tflops * old.comparison.ratio,
        "tick": old.tflops / new.pct_roofline * 100,
    }
    assert {shape: rate_at(svg, height(svg, shape)) for shape in expected} == pytest.approx(expected, rel=0.01)
    names = {words(each) for kind in ("roof-name", "key") for each in having(figures(page, "NVIDIA H100")[0], kind)}
    assert {"datasheet memory 3,350 GB/s", "measured memory 3,060 GB/s", "measured float32 51.7 TFLOP/s"} <= names
    (link,) = svg.iter("a")
    assert link.get("data-uri") == Path("k.py").resolve().as_uri()
    assert Path("k.py").read_text().split("\n")[int(link.get("data-line"))].startswith("def row_sum")


def test_history_marks_the_regression_and_every_sample_is_drawn(keep, recorded):
    keep({"signature": "other inputs"}, which=0)
    keep(which=0)
    keep({"status": "wrong", "median_us": None})
    latest = keep()
    page = report()
    history = chart(page, "History")
    assert [len(having(history, shape)) for shape in ("dot", "cross", "triangle")] == [1, 1, 1]
    assert "with these inputs: 1 run" in words(page) and "13.0× slower" in words(having(history, "point")[-1])
    counts = [re.match(r"kernel: ([\d,]+)", words(each)) for each in having(chart(page, "Distribution"), "bin")]
    assert sum(int(count[1].replace(",", "")) for count in counts if count) == len(latest.samples_us)


def test_targets_have_their_own_charts_and_histories(keep, recorded):
    keep()
    keep({"target": "box", "device": replace(recorded[0].result.device, name="Other", identity="1/9 units")}, which=0)
    page = report()
    assert [len(having(chart(page, name), "stem")) for name in ("NVIDIA H100", "Other")] == [1, 1]
    assert words(page).count("The history begins with the second timed run") == 2
    assert report("--target", "box").findtext(".//h1") == "row_sum on box"
    assert "no results on typo" in run("--target", "typo")[1]["warnings"][0]


def test_a_sweep_has_curves_and_what_is_wrong_or_unknown_is_not_drawn(keep):
    unknown = dict.fromkeys(("flops", "tflops", "intensity", "pct_roofline"))
    changes = [{}, {}, {"status": "wrong", "correct": False}, unknown]
    keep(*({"params": {"n": 1024 << at}, "comparison": None, **change} for at, change in enumerate(changes)))
    page = report()
    assert [len(having(chart(page, name), "dot")) for name in ("NVIDIA", "Time", "Share of")] == [2, 3, 2]
    assert "[n=4096] (wrong), row_sum [n=8192] (FLOPs unknown)" in words(page)
    assert words(rows(page)[0]["Point"]) == "n=4096 wrong" and "wrong at 1 of 4" in words(page.find(".//header"))
    cell = rows(page)[3]["Compute"]
    assert (cell.text, cell.get("data-order")) == ("–", None)


def test_an_edit_makes_it_stale_and_a_comment_does_not(keep):
    keep()
    file = Path("k.py")
    file.write_text("# a comment\n" + file.read_text())
    assert "Stale" not in words(report())
    file.write_text(file.read_text() + "torch.set_num_threads(1)\n")
    page = report()
    assert "Stale: the code has changed" in words(page) and "(stale)" in words(chart(page, "NVIDIA"))


def boxes_of(figure, width):
    """Of its dots and its kernels' names, in pixels, when the figure is that wide."""
    plot = width - int(figure.find("div").get("class").removeprefix("gutter-")) - 8
    for pin in figure.find("div/svg").findall("svg[@x]"):
        x, y = float(pin.get("x")[:-1]) * plot / 100, float(pin.get("y"))
        for mark in pin.findall("a/path"):
            dx, dy = map(float, re.match(r"M(\S+) ([\d.-]+)", mark.get("d")).groups())
            half = 9 if "disc" in mark.get("class") else 4
            yield x + dx - half, x + dx + half, y + dy - half, y + dy + half
        for label in (each.find("text") for each in having(pin, "name")):
            left = x + float(label.get("x")) - (width_of(label.text) if label.get("text-anchor") == "end" else 0)
            yield left, left + width_of(label.text), y + float(label.get("y")) - 9, y + float(label.get("y")) + 2


@pytest.mark.parametrize(("count", "step"), [(2, 0), (8, 0), (8, 0.2), (17, 0.05), (60, 0), (60, 0.02)])
def test_no_dot_or_name_covers_another_at_any_width_and_each_kernel_is_named(keep, tmp_path, count, step):
    names = [f"kernel_{index}" for index in range(count)]
    kernels = [[stored_kernels.result(name, intensity=0.25 + at * step)] for at, name in enumerate(names)]
    stored_kernels.keep(Store(), tmp_path / "k.py", kernels)
    page = report()
    for size, figure in zip(SIZES, having(page, "roofline"), strict=True):
        assert [words(each).split("\n")[0] for each in having(figure, "point")] == names
        for width in (size.least, (size.least + size.most) / 2, size.most):
            pairs = itertools.combinations(boxes_of(figure, width), 2)
            assert all(a[1] <= b[0] or b[1] <= a[0] or a[3] <= b[2] or b[3] <= a[2] for a, b in pairs)
        if count > 8:
            numbers = [each.text for each in having(figure, "numeral")]
            assert list(map(words, having(page, "index")[0])) == [f"{n}{name}" for n, name in zip(numbers, names)]
            assert len(set(numbers)) == count
        else:
            assert set(names) <= {words(each) for kind in ("name", "key") for each in having(figure, kind)}


def test_a_sweep_of_three_parameters_keeps_its_points_apart(keep, tmp_path):
    stored_kernels.keep(Store(), tmp_path / "k.py", [stored_kernels.sweep("swept", times=30)])
    page = report()
    assert len({words(row["Point"]) for row in rows(page)}) == 36
    details = {f"#{each.get('id')}" for each in having(page, "chosen") if figures(each, "Distribution")}
    for caption in ("Time, rows=", "Share of the roofline, rows="):
        drawn = figures(page, caption)
        assert len(details) == 36 and {a.get("href") for each in drawn for a in having(each, "point")} == details
        for figure in drawn:
            colours = [each.find("svg/path").get("class") for each in having(figure, "key") if "dtype=" in words(each)]
            assert len(set(colours)) == 3
    # No share is above 2.1%, and they still use most of the axis.
    heights = [float(pin.get("y")) for each in drawn for pin in each.iterfind(".//svg[a]")]
    assert max(heights) - min(heights) > 80


def test_problems_come_first_with_hazards_rankings_and_machine_code(keep, tmp_path):
    for name, kernels in (("a.py", stored_kernels.pair), ("b.py", stored_kernels.crowd)):
        stored_kernels.keep(Store(), tmp_path / name, kernels(tmp_path / name))
    page = report()
    first = [[row["Kernel"].findtext(".//a"), words(having(row["Kernel"], "badge")[0])] for row in rows(page)[:4]]
    slower = "13.0× slower"
    assert first == [["mistaken", "wrong"], ["slow", slower], ["regressed", slower], ["hazardous", "hazard"]]
    assert [words(rows(page)[1][name]) for name in ("Time", "Of roofline", "Speed-up")] == [
        "530 µs",
        "memory 4.7%",
        "0.0937×",
    ]
    assert [(words(row["Variant"]), words(row["Rank"])) for row in rows(page, 1)] == [("quick", "1"), ("slow", "2")]
    assert [words(rows(page, 2)[0][name]) for name in ("Registers", "Spills")] == ["255", "96 B"]
    assert "Hazard (size): The last block loads 23 elements past the end of x. b.py:5" in words(page)


def test_traces_and_profiles_are_tables_with_values_to_sort_by(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMATS / "2", home)
    headings = ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Name"]
    Path("sum.csv").write_text(as_csv([headings, [80, 2000000, 2, 1000000, HOSTILE[0]], [20, 500000, 1, 500000, "b"]]))
    page = report("--profile", "sum.csv")
    assert [(row["Total"].text, row["Total"].get("data-order")) for row in rows(page, 1)] == [
        ("2.00 ms", "2000000"),
        ("500 µs", "500000"),
    ]
    assert page.find(".//img") is None and rows(page, 1)[0]["Kernel"].get("title") == HOSTILE[0]
    ((own, _),) = cache.of_expression(Store(), "A @ A + 1", tmp_path, 1)
    assert len(rows(page)) == len(own.dispatch.kernels)
    cache.share(own, tmp_path)
    shutil.rmtree(home)
    assert "shared by the team" in words(report())


def test_an_empty_store_and_bad_input(keep):
    assert "No results yet" in words(report())
    keep()
    source = Path("k.py").read_text()
    Path("link.html").symlink_to("k.py")
    Path("plain.py").write_text("x = 1\n")
    for arguments, cause in {
        "-o k.py": "ends in .html",
        "-o link.html": "ends in .html",
        "-o no/where.html": "folder that exists",
        "k.py::typo": "It has: row_sum",
        "plain.py": "has no kernels",
        "absent.py": "There is no file",
        "--profile absent.csv": "absent.csv",
    }.items():
        status, answer = run(*arguments.split())
        assert (status, answer["file"]) == (2, None) and cause in answer["error"]
    assert Path("k.py").read_text() == source and run("k.py::row_sum", "k.py")[1]["results"] == 1


def test_hostile_names_stay_text_everywhere(keep, connect, tmp_path):
    results = [keep({"name": name, "params": {"p": name}}, file=f"k{at}.py") for at, name in enumerate(HOSTILE)]
    client = connect()
    for html in (client.answer("report", show=False)["html"], Path(run()[1]["file"]).read_text()):
        page = body_of(html)
        assert [row["Kernel"].findtext(".//a") for row in rows(page)] == HOSTILE
        assert [words(having(row["Kernel"], "dim")[0]) for row in rows(page)] == [f"p={name}" for name in HOSTILE]
        assert page.find(".//img") is None and all(link.get("href")[0] == "#" for link in page.iter("a"))
        assert "default-src 'none'" in html and "unsafe" not in html and not re.search("https?:", html)
    for name, result in zip(HOSTILE, results):
        keep({"name": name, "status": "error", "message": name}, file=(path := Path(result.path)).name)
        client.open(path)
        lens = client.titles(path)[1]
        assert name in lens.replace("\u200b", "") and "](" not in lens
        hover = MarkdownIt("commonmark", {"html": True}).render(
            client.hover(path, client.lenses(path)[0]["range"]["start"]["line"])
        )
        assert ElementTree.fromstring(f"<p>{hover}</p>").findtext(".//strong") == name and not re.search(
            "<(a|img) ", hover
        )
    cells = [row["name"] for row in csv.DictReader(io.StringIO(to_csv(BenchReport(results))))]
    assert cells == [*HOSTILE[:2], f"'{HOSTILE[2]}"]


def test_the_server_lists_two_folders_and_follows_changes(keep, connect, tmp_path, monkeypatch):
    first, second = (Path(keep(file=name).path) for name in ("one/k.py", "two/k.py"))
    client = connect(
        first.parent, second.parent, capabilities={**VSCODE_LIKE, "window": {"showDocument": {"support": True}}}
    )

    def states():
        return {each["file"]: each["state"] for each in client.answer("kernels")["kernels"]}

    assert states() == {"one/k.py": "slower", "two/k.py": "slower"}
    (new := second.with_name("new.py")).write_text(
        "import rooflens\n1 / 0\n@rooflens.benchmark(args=tuple)\ndef k(): pass\n"
    )
    client.notify("workspace/didChangeWatchedFiles", {"changes": [{"uri": new.as_uri(), "type": 1}]})
    client.open(first, first.read_text() + "unsaved = 1\n")
    wait_for(lambda: client.received("rooflens/changed"))
    assert states() == {"one/k.py": "stale", "two/k.py": "slower", "two/new.py": None}

    line = client.answer("kernels", uri=first.as_uri())["kernels"][0]["line"]
    (action,) = [each["command"] for each in client.actions(first, line) if each["title"] == "Show results"]
    with monkeypatch.context() as patch:  # the rig's client answers null, which is no answer to showDocument
        send = client._send
        patch.setattr(
            client, "_send", lambda sent: send({**sent, "result": {"success": True}} if "result" in sent else sent)
        )
        answer = client.execute(action["command"], *action["arguments"]).result(60)
    assert client.received("window/showDocument") == [{"uri": Path(answer["file"]).as_uri(), "external": True}]
    assert Path(answer["file"]).read_text() == answer["html"] and body_of(answer["html"]).findtext(".//h1") == "row_sum"
    assert "has no kernel 'typo'" in client.answer("report", uri=first.as_uri(), kernel="typo")["error"]

    Path("sum.csv").write_text(as_csv([["Time (%)", "Total Time (ns)", "Instances", "Name"], [100, 5, 1, "saxpy"]]))
    assert client.answer("profile", file=str(tmp_path / "sum.csv"), show=False)["error"] is None
    assert words(rows(body_of(client.answer("report", show=False)["html"]), 1)[0]["Kernel"]) == "saxpy"
