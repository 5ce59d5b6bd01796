"""GPU MODE submissions, unedited, through real workers and with no GPU."""

import math

import pytest

from rigs.gpumode import REFERENCE, TASK, TRITON, files, submission
from rigs.kernels import kernel
from rigs.versions import SPIN, commit, verdict, write
from rooflens.errors import CannotRun
from rooflens.service.requests import BenchRequest, CompileRequest, TraceRequest

TESTS = "suite=tests"


@pytest.fixture
def run(bench, tmp_path):
    def run(text=None, task=TASK, reference=REFERENCE, **fields):
        write(tmp_path, files(text, task, reference))
        return bench.handle(BenchRequest, paths=[tmp_path / "magnitude/submission.py"], **fields)

    return run


def test_tests_are_checked_and_benchmarks_timed(run, tmp_path):
    report = run()
    test, *timed = report.results
    assert [(each.params, each.correct, each.task_check.passed) for each in report.results] == [
        ({"suite": suite, "size": size, "seed": seed}, True, True)
        for suite, size, seed in [("tests", 5, 11), ("benchmarks", 100, 12), ("benchmarks", 300, 13)]
    ]
    assert test.median_us is None and test.input_sets > 1 and test.problem == str(tmp_path / "magnitude/task.yml")
    (mean,) = report.geometric_means
    assert mean.benchmarks == 2 and mean.geomean_us == pytest.approx(math.sqrt(timed[0].median_us * timed[1].median_us))


def test_a_triton_submission_is_checked_and_has_no_mean_with_no_gpu(run, bench, tmp_path):
    report = run(TRITON, sweep="size=200")
    assert [(each.correct, each.median_us) for each in report.results] == [(True, None)] * 2
    assert report.geometric_means == []
    (compiled,) = bench.handle(CompileRequest, subject=tmp_path / "magnitude/submission.py", arch="sm_90").kernels
    assert compiled.name == "magnitude"


@pytest.mark.parametrize(
    ("text", "passed"),
    [
        (submission("x"), False),
        (submission("x.abs() + 0.005"), True),
        (submission("kept.setdefault(len(x), x.abs())", "kept = {}"), True),
    ],
    ids=["plainly", "within the task's tolerance", "cached"],
)
def test_the_tasks_own_check_stands_beside_the_verdict(run, text, passed):
    (result,) = run(text, sweep=TESTS).results
    assert (result.status, result.task_check.passed) == ("wrong", passed)
    assert result.task_check.message == (None if passed else "too far off")


def test_a_failure_of_the_tasks_own_check_alone_gives_status_1(run):
    older = REFERENCE.replace('return ok, "" if ok else "too far off"', 'return "not *exact*"')
    report = run(reference=older, sweep=TESTS)
    assert report.results[0].correct and report.results[0].task_check.message == "not *exact*"
    assert report.exit_status == 1


def test_a_task_that_accepts_other_answers_leaves_a_mismatch_unchecked(run):
    either_sign = REFERENCE.replace("is_close(output, ref_kernel(data))", "is_close(output.abs(), data[0].abs())")
    (result,) = run(submission("x"), reference=either_sign, sweep=TESTS).results
    assert (result.status, result.correct, result.task_check.passed) == ("ok", None, True)


def test_a_narrower_type_that_the_task_accepts_is_not_wrong(run):
    (result,) = run(submission("x.abs().bfloat16()"), sweep=[TESTS, "size=200"]).results
    assert (result.status, result.correct, result.task_check.passed) == ("ok", None, True)
    assert "rounding of a narrower type" in result.message


def test_a_wrong_test_leaves_no_mean(run):
    assert run(submission("x.abs() + (len(x) == 5)")).geometric_means == []


def test_an_edit_is_paired_with_its_baseline(run, tmp_path):
    def taking(microseconds, **fields):
        text = submission(setup=SPIN, before=f"spin({microseconds})")
        return run(text, sweep=["suite=benchmarks", "size=100"], **fields).results[0]

    assert taking(200).baseline.is_current
    commit(tmp_path, {})
    assert verdict(taking(600)) == verdict(taking(600, against="HEAD")) == ("slower", "paired")


def test_trace(bench, tmp_path):
    write(tmp_path, files())
    trace = bench.handle(TraceRequest, subject=tmp_path / "magnitude/submission.py", runs=3)
    assert trace.status == "ok" and "aten::maximum" in {each.op for each in trace.kernels}


def test_a_task_file_as_windows_saves_it(run):
    saved = ("# my task\n" + TASK).replace("\n", "\r\n").encode("utf-8-sig")
    assert run(task=saved, sweep=TESTS).results[0].correct


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("tests: [", "not valid YAML"),
        ("- a list", "not a GPU MODE task"),
        ("tests: 3", "Correct tests"),
        ("lang: py", "lists no tests and no benchmarks"),
        (TASK + "multi_gpu: true", "several GPUs"),
        (TASK.replace("../closeness.py", "gone.py"), "gone.py, which is not there"),
        ("tests: " + "[" * 5000, "nests too deeply"),
        ("#" * 200_001, "more than 200,000 characters"),
    ],
    ids=range(8),
)
def test_a_bad_task_file_says_what_is_wrong(run, task, said):
    with pytest.raises(CannotRun, match=said):
        run(task=task)


def test_a_run_of_a_folder_prefers_decorated_kernels(bench, tmp_path):
    write(tmp_path, {**files(), "k.py": kernel("0", "return x")})
    report = bench.handle(BenchRequest, paths=[tmp_path])
    assert [each.name for each in report.results] == ["k"] and [each.name for each in report.skipped] == [
        "custom_kernel"
    ]
