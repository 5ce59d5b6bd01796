"""Which run is the baseline, and what teams and CI do with it."""

import json
import shutil

import pytest

from rigs.service import act, differences
from rigs.versions import HELPER, calling, commit, git, spinning, verdict, write
from rooflens.errors import CannotRun
from rooflens.service.baselines.saved_results import read_saved


@pytest.fixture
def do(tmp_path):
    return lambda action, number=None: act(action, [(tmp_path / "k.py", "k")], number)


def test_small_slowdowns_cannot_creep_in(bench):
    first = bench(spinning(1000))
    steps = [bench(spinning(us)) for us in (1010, 1020, 1100)]
    assert {step.baseline.run for step in steps} == {first.run}
    assert steps[-1].is_slower and len(steps[-1].trend_us) == 4


def test_a_faster_version_takes_over_unless_one_is_pinned(bench, do):
    slow = bench(spinning(900))
    assert bench(spinning(600)).comparison.promoted
    assert bench(spinning(900)).is_slower
    assert do("pin", slow.run).baselines[0].baseline.kind == "pinned"
    faster = bench(spinning(200))
    assert verdict(faster) == ("faster", "paired") and not faster.comparison.promoted
    assert bench(spinning(900)).baseline.is_current
    assert do("clear").changed == 1
    assert bench(spinning(2000)).comparison is None


def test_accepting_lasts_until_a_faster_version(bench, do):
    bench(spinning(200))
    bench(spinning(600))
    assert do("accept").changed == 1
    assert bench(spinning(600)).baseline.kind == "accepted"
    assert bench(spinning(200)).comparison.promoted


@pytest.mark.parametrize("result", ["x + 1", "x.nothing"])
def test_a_wrong_or_failed_run_never_becomes_one(bench, do, result):
    assert bench(spinning(50, result)).baseline is None
    good = bench(spinning(600))
    bad = bench(spinning(50, result))
    assert "wrong, failed" in do("pin").error and "wrong, failed" in do("accept", bad.run).error
    assert bench(spinning(600)).baseline.run == good.run


def test_a_version_that_is_wrong_at_one_point_is_the_baseline_at_none(bench, do):
    text = spinning(200, "x * 2 + (len(x) == 16)", options="sweep={'n': [8, 16]}")
    text = text.replace("lambda: (randn(64)", "lambda n: (randn(n)")
    assert bench(text, sweep={"n": [8]}).baseline.is_current
    assert [result.status for result in bench.all(text)] == ["ok", "wrong"]
    assert do("show").baselines == [] and do("pin").error


def test_an_unchecked_version_never_displaces_a_checked_one(bench):
    bench(spinning(600, ref=None))
    assert bench(spinning(600)).comparison.promoted
    assert not bench(spinning(100, ref=None)).comparison.promoted


def test_the_diff_is_of_the_files_that_differ(bench, tmp_path):
    write(tmp_path, {"helper.py": HELPER.format(200)})
    bench(calling())
    write(tmp_path, {"helper.py": HELPER.format(600)})
    (file,) = differences(tmp_path / "k.py", "k", (tmp_path / "k.py").read_text())
    assert file.baseline == HELPER.format(200) and "-    spin(200)\n+    spin(600)\n" in file.diff


class TestSharing:
    @pytest.fixture
    def clone(self, bench, do, tmp_path, tmp_path_factory):
        """A teammate's checkout, which has no history, with the kernel slowed down."""
        commit(tmp_path, {"k.py": calling(), "helper.py": HELPER.format(200)})
        bench(calling())
        (self.shared,) = do("share").files
        commit(tmp_path, {})
        bench.folder = tmp_path_factory.mktemp("clone")
        git(tmp_path, "clone", "-q", ".", bench.folder)
        write(bench.folder, {"helper.py": HELPER.format(5000)})
        (self.file,) = bench.folder.glob(".rooflens/baselines/k.py/*.json")
        return bench.folder

    def rewrite(self, **fields):
        self.file.write_text(json.dumps({**json.loads(self.file.read_text()), **fields}))

    def test_a_teammate_pairs_with_the_source_in_git(self, bench, clone, tmp_path):
        result = bench(calling())
        assert verdict(result) == ("slower", "paired") and result.baseline.kind == "shared"
        assert "spin" not in self.file.read_text() and str(tmp_path) not in self.file.read_text()
        assert act("accept", [(clone, None)]).changed == 1
        assert bench(calling()).comparison is None

    def test_without_git_the_stored_times_serve(self, bench, clone):
        shutil.rmtree(clone / ".git")
        assert verdict(bench(calling())) == ("slower", "stored")

    def test_a_shared_file_cannot_bring_in_code_from_another_branch(self, bench, clone):
        from rooflens.store.snapshots import text_digest

        planted = "print('planted')\n" + HELPER.format(200)
        git(clone, "checkout", "-qb", "other")
        other = commit(clone, {"helper.py": planted})
        git(clone, "checkout", "-q", "-")
        write(clone, {"helper.py": HELPER.format(5000)})
        self.rewrite(commit=other, texts={"k.py": text_digest(calling()), "helper.py": text_digest(planted)})
        assert bench(calling()).comparison.method == "stored" and "planted" not in bench.printed

    def test_other_hardware_is_never_compared(self, bench, clone):
        setup = json.loads(self.file.read_text())["setup"]
        self.rewrite(setup="NVIDIA H100, 132 units; " + setup.partition("; ")[2])
        result = bench(calling())
        assert result.comparison is None and "other hardware (NVIDIA H100" in " ".join(result.notes)

    @pytest.mark.parametrize(
        ("text", "reason"),
        [('{\n<<<<<<< ours\n"a": 1}', "merge conflict"), ('{"format": 2}', "newer"), ('{"format": 1}', "not as")],
    )
    def test_a_bad_file_is_left_out_and_named(self, bench, clone, text, reason):
        self.file.write_text(text)
        report = bench.report(calling())
        assert report.exit_status == 0 and reason in report.warnings[0] and self.file.name in report.warnings[0]

    def test_a_link_is_not_written_through(self, bench, do, tmp_path, tmp_path_factory):
        bench(spinning(200))
        (tmp_path / ".rooflens").symlink_to(elsewhere := tmp_path_factory.mktemp("elsewhere"))
        assert "symbolic link" in do("share").error and not list(elsewhere.iterdir())


class TestSavedFiles:
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_kernelmeter_s(self, bench, tmp_path, encoding):
        rows = [{"name": "k", "ms_mean": 0.2, "ms_median": 0.2, "ms_min": 0.2, "correct": True, "error": None}]
        (tmp_path / "old.json").write_text(json.dumps(rows, indent=2), encoding, newline="\r\n")
        result = bench(spinning(2000), compare=tmp_path / "old.json")
        assert verdict(result) == ("slower", "stored") and "no hardware or shapes" in result.comparison.message

    def test_other_shapes_and_hardware_are_never_compared(self, bench, tmp_path):
        document = bench.report(spinning(200)).to_json()
        for text, device, reason in [
            (spinning(200, args="randn(8)"), {}, "inputs"),
            (spinning(200), {"name": "M1"}, "hardware"),
        ]:
            document["results"][0]["device"].update(device)
            (tmp_path / "old.json").write_text(json.dumps(document))
            result = bench(text, compare=tmp_path / "old.json")
            assert result.comparison is None and reason in result.notes[-1]

    @pytest.mark.parametrize(
        ("text", "reason"),
        [
            ("", "is empty"),
            ("name,ms\n", "is not JSON"),
            ("{}", "no benchmark results"),
            ('{"schema": 2, "results": []}', "newer"),
            ('{"schema": 1, "results": [{}]}', "not as it was saved"),
            ("[" * 100_000, "nests too deeply"),
        ],
        ids=range(6),
    )
    def test_a_bad_file_names_its_fault(self, tmp_path, text, reason):
        (tmp_path / "old.json").write_text(text)
        with pytest.raises(CannotRun, match=reason):
            read_saved(tmp_path / "old.json")


def test_a_pull_request_from_the_command_line(cli, tmp_path):
    named = "name='a|b <i>*c*'"
    commit(tmp_path, {"k.py": spinning(200, options=named)})
    assert cli("bench", "k.py", "--save", "main.json").returncode == 0
    write(tmp_path, {"k.py": spinning(2000, options=named)})
    against = cli("bench", "k.py", "--against", "HEAD", "--json", "--markdown", "pr.md")
    assert against.returncode == 1 and against.json["results"][0]["comparison"]["method"] == "paired"
    summary = (tmp_path / "pr.md").read_text()
    assert summary.startswith("### Rooflens: 1 slower") and r"| a\|b \<i\>\*c\* |" in summary
    compared = cli("bench", "k.py", "--compare", "main.json")
    assert compared.returncode == 1 and "slower (stored)" in compared.stdout
    assert cli("bench", "k.py", "--threshold", "1000", "--against", "HEAD").returncode == 0
    (shown,) = cli("baseline", "show", "--json").json["baselines"]
    assert [past["modified"] for past in shown["history"]] == [True, True, True, False]
    assert "Pinned 1 baseline" in cli("baseline", "pin", "k.py::k").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench k.py --against nowhere", "has no commit 'nowhere'"),
        ("bench k.py --against=--output=x", "has no commit"),
        ("bench k.py --against HEAD --compare a.json", "Give one of them"),
        ("bench k.py --compare a.json", "No such file"),
        ("bench k.py --threshold 0", "--threshold"),
        ("bench k.py --save k.py", "would overwrite"),
        ("baseline clear", "Say what to clear"),
        ("baseline pin k.py", "Benchmark it first"),
        ("baseline forget", "forget"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(cli, tmp_path, arguments, message):
    commit(tmp_path, {"k.py": spinning(200, setup="open('ran', 'w')")})
    done = cli(*arguments.split(), "--json")
    assert done.returncode == 2 and message in done.json["error"]
    assert git(tmp_path, "status", "--porcelain") == ""
