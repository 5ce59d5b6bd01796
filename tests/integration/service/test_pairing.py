"""Old and new source, run in turns by real workers: the old must really be the old."""

import shutil

import pytest

from rigs.kernels import kernel
from rigs.versions import HELPER, SPIN, calling, commit, git, spinning, verdict, write

SLOWER = ("slower", "paired")
READS = SPIN + "import json, pathlib\n"
MODULE = SPIN + "class Layer(torch.nn.Module):\n    def forward(self, x): spin({}); return x + x"
CUSTOM_OP = (
    SPIN
    + """
library = torch.library.Library("mine", "DEF")
library.define("double(Tensor x) -> Tensor")
library.impl("double", lambda x: spin({}) or x + x, "CPU")
"""
)


def same_file(body, setup, args="randn(64)"):
    return [{"k.py": calling(body, setup.replace("{}", str(us)), args)} for us in (200, 600)]


def beside(name, template, body="return helper.work(x)", setup="import helper"):
    return [{"k.py": calling(body, setup), name: template.replace("{}", str(us))} for us in (200, 600)]


EDITS = {
    "the kernel": [{"k.py": spinning(us)} for us in (200, 600)],
    "an imported module": beside("helper.py", HELPER),
    "a module imported in mid-call": beside("helper.py", HELPER, "import helper; return helper.work(x)", ""),
    "a folder with no __init__": beside("lib/helper.py", HELPER, "import lib.helper; return lib.helper.work(x)", ""),
    "a file beside it": beside(
        "tune.json", "{}", "spin(us); return x + x", READS + "us = json.loads((pathlib.Path(__file__).resolve().parent / 'tune.json').read_text())"
    ),
    "a file in the working folder": beside("a/us.txt", "{}", "spin(us); return x + x", READS + "us = int(open('a/us.txt').read())"),
    "a module since renamed": [
        {"k.py": calling(), "helper.py": HELPER.format(200)},
        {"k.py": calling(setup="import other as helper"), "helper.py": None, "other.py": HELPER.format(600)},
    ],
    "a new optional import": [
        {"k.py": calling(setup="try: import extra as helper\nexcept ImportError: import helper"), "helper.py": HELPER.format(200)},
        {"extra.py": HELPER.format(600)},
    ],
    "a module passed as an argument": [
        {"k.py": kernel("Layer(), randn(64)", "return m(x)", "return x * 2", setup=MODULE.format(us), parameters="m, x")}
        for us in (200, 600)
    ],
    "a custom op": same_file("return torch.ops.mine.double(x)", CUSTOM_OP),
    "a patch to torch": same_file("return F.relu(x)", SPIN + "F.relu = lambda x: spin({}) or x + x"),
    "a variable": same_file("spin(int(os.environ['US'])); return x + x", SPIN + "os.environ['US'] = '{}'"),
    "a setting of torch": [
        {"k.py": spinning("600 if torch.backends.mkldnn.enabled else 200", setup=line)}
        for line in ("torch.backends.mkldnn.enabled = False", "")
    ],
    "a variable read at the start": [
        {"k.py": spinning("200 * torch.get_num_threads() ** 3", setup=f"os.environ['OMP_NUM_THREADS'] = '{n}'")}
        for n in (1, 2)
    ],
}  # fmt: skip


def run(bench, **options):
    return bench((bench.folder / "k.py").read_text(), **options)


@pytest.mark.parametrize("edit", EDITS)
def test_a_slowdown_is_found_wherever_it_is(bench, tmp_path, edit):
    before, after = EDITS[edit]
    write(tmp_path, before)
    assert run(bench).baseline.is_current
    write(tmp_path, after)
    result = run(bench)
    assert verdict(result) == SLOWER, result.comparison
    assert 1.5 < result.comparison.low <= result.comparison.ratio <= result.comparison.high


def test_the_collector_runs_in_a_forked_process_and_in_a_versions_own(bench, tmp_path):
    body = "spin(int(os.environ['US'])); assert gc.isenabled(); return x + x"
    for version in same_file(body, SPIN + "import gc; os.environ['US'] = '{}'"):
        write(tmp_path, version)
        result = run(bench)
        assert result.status == "ok", result.message
    assert verdict(result) == SLOWER


@pytest.mark.parametrize("edit", list(EDITS)[:8])
def test_against_a_git_ref_with_the_work_tree_untouched(bench, tmp_path, edit):
    before, after = EDITS[edit]
    first = commit(tmp_path, before)
    commit(tmp_path, after)
    result = run(bench, against="HEAD~1")
    assert verdict(result) == SLOWER, result.notes
    assert (result.baseline.commit, result.baseline.label, result.modified) == (first, "HEAD~1", False)
    assert git(tmp_path, "status", "--porcelain", "--ignored") == ""


def test_a_harmless_edit_is_the_same_and_the_same_text_is_not_compared(bench):
    bench(spinning(300))
    assert bench(spinning(300)).comparison is None
    assert verdict(bench("# moved down a line\n" + spinning(300, "torch.add(x, x)"))) == ("same", "paired")


def test_the_causes_name_ops_and_allocations(bench):
    bench(spinning(200))
    found = bench(spinning(600, "x.clone() + x")).comparison
    assert found.changes == ["ops 1 → 2 (+1 clone)", "allocated 256 B → 512 B"]
    assert found.changed_files == ["k.py"]


def test_what_compiling_hides_is_not_given_as_a_cause(bench):
    bench(spinning(200))
    compiled = "step = torch.compile(lambda x: x.clone() + x, backend='aot_eager')"
    found = bench(spinning(600, "step(x)", setup=compiled)).comparison
    assert found.changes == ["torch.compile added", "ops before compiling 1 → 2 (+1 clone)"]


def test_both_versions_get_the_same_tensors_restored(bench):
    """The old factory's values would make the old version slow, and the new version changes its input."""
    bench(spinning("2000 if x[0] != 1 else 200", args="torch.full((64,), 5.0)"))
    result = bench(spinning("2000 if x[0] != 1 else 600", "x.mul_(2)", "torch.ones(64)", "return x.mul_(2)"))
    assert verdict(result) == SLOWER and result.comparison.baseline_median_us < 1000


def test_weights_of_its_own_need_a_small_change_to_show_in_four_processes(bench):
    def text(us):
        return spinning(us, setup="W = randn(1 << 16); print('loaded')")

    bench(text(1000))
    bench.printed = ""
    assert verdict(bench(text(1150))) == SLOWER
    assert bench.printed.count("loaded") == 1 + 2 * 4


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"args": "randn(65)"}, "had other inputs"),
        ({"args": "randn(64).double()"}, "had other inputs"),
        ({"args": "randn(128)[::2]"}, "had other inputs"),
        ({"options": "cache='cold'"}, "ran with a warm cache"),
    ],
)
def test_other_shapes_or_conditions_are_never_compared(bench, change, reason):
    bench(spinning(200))
    result = bench(spinning(600, **change))
    assert result.comparison is None and f"Not compared: the baseline {reason}." in result.notes
    assert verdict(bench(spinning(600))) == SLOWER  # the first baseline is still there


def test_each_point_of_a_sweep_has_its_own_baseline(bench):
    def text(us):
        return spinning(us, options="sweep={'n': [8, 16]}").replace("lambda: (randn(64)", "lambda n: (randn(n)")

    bench.all(text(300))
    results = bench.all(text("300 if len(x) == 8 else 900"))
    assert [result.is_slower for result in results] == [False, True]


def test_benchmarks_made_in_a_loop_are_told_apart_by_name(bench):
    loop = """
for name, us in {}.items():
    @rooflens.benchmark(name, args=lambda: (randn(8),), iters=9)
    def k(x, us=us): spin(us)
"""
    header = "import time, rooflens\nfrom torch import randn\n" + SPIN
    bench.all(header + loop.format({"a": 200, "b": 900}))
    edited = header + loop.format({"b": 900, "a": 600})
    assert [(r.name, r.is_slower) for r in bench.all(edited)] == [("b", False), ("a", True)]
    assert verdict(bench(edited, name="a")) == SLOWER


@pytest.mark.parametrize("fault", ["a binary file", "a fixed path", "a package"])
def test_stored_times_serve_where_the_old_source_cannot_run(bench, tmp_path, tmp_path_factory, fault):
    elsewhere = tmp_path_factory.mktemp("installed")
    setup, before, after, reason = {
        "a binary file": ("us = 100 * open('us.bin', 'rb').read()[1]", b"\0\2", b"\0\x32", "us.bin has changed"),
        "a fixed path": (f"us = int(open({str(tmp_path / 'us.bin')!r}).read())", "200", "5000", "by a fixed path"),
        "a package": (
            f"sys.path.append({str(elsewhere)!r}); us = int(open('us.bin').read())\nif us < 999: import gone",
            *("200", "5000", "No module named 'gone'"),
        ),
    }[fault]
    write(elsewhere, {"gone.py": ""})
    write(tmp_path, {"us.bin": before})
    bench(spinning("us", setup=setup, ref=None))
    shutil.rmtree(elsewhere)
    write(tmp_path, {"us.bin": after})
    result = bench(spinning("us", setup=setup, ref=None))
    assert verdict(result) == ("slower", "stored")
    assert reason in result.comparison.message and "drift" in result.comparison.message


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        ({"k.py": spinning(200, "x + 1")}, "It is wrong"),
        ({"k.py": spinning(200, "x.nothing")}, "AttributeError"),
        ({"k.py": spinning(200, args="randn(8)")}, "had other inputs"),
        ({"k.py": spinning(200, "-x", ref="return -x").replace("def k", "def other")}, "does not define this kernel"),
        ({"other.py": ""}, "has no file k.py"),
        ({"k.py": spinning(200, setup="open('w.bin', 'rb').read()"), "w.bin": b"\0\1"}, "w.bin, which has changed"),
    ],
)
def test_a_ref_that_cannot_be_a_baseline_says_why(bench, tmp_path, old, reason):
    commit(tmp_path, old)
    write(tmp_path, {"k.py": spinning(600), "w.bin": b"\0\2"})
    result = run(bench, against="HEAD")
    assert result.status == "ok" and result.comparison is None
    assert any(note.startswith("Not compared") and reason in note for note in result.notes), result.notes


def test_a_snapshot_leaves_out_secrets_and_what_the_job_wrote(bench, tmp_path):
    write(tmp_path, {".env": "TOKEN=1", "kept.txt": "1", ".cache/c.txt": "1"})
    setup = "open('log.txt', 'w').close()\nfor name in ('.env', 'kept.txt', 'log.txt', '.cache/c.txt'): open(name)"
    bench(spinning(200, setup=setup))
    assert bench.sources.keys() == {str(tmp_path / "k.py"), str(tmp_path / "kept.txt")}


def test_a_version_that_is_slow_only_in_turns_gives_no_verdict(bench, tmp_path):
    disturbed = f"4000 if os.path.exists({str(tmp_path / 'busy')!r}) else 200"
    bench(spinning(disturbed))
    (tmp_path / "busy").touch()
    found = bench(spinning(200)).comparison
    assert (found.verdict, found.promoted) == ("inconclusive", False) and "when it is quiet" in found.message
