"""Variants of one op, timed against each other."""

import re

import pytest

from rigs.kernels import source
from rigs.lsp import PATIENCE
from rigs.versions import SPIN
from rooflens.present.export.markdown import to_markdown
from rooflens.present.headline import headline
from rooflens.present.terminal.bench import report_text

OPTIONS = "warmup=1, iters=3"


def variant(name, microseconds, result="x + x", ref="double", args="inputs"):
    return f"""
@rooflens.benchmark(args={args}, ref={ref}, {OPTIONS})
def {name}(x):
    spin({microseconds})
    return {result}
"""


def file_of(*variants):
    return source(SPIN + "def inputs(): return (randn(64),)\ndef double(x): return x * 2\n" + "".join(variants))


def test_only_the_right_variants_of_one_op_are_ranked(bench):
    report = bench.report(
        file_of(
            variant("slow", 1210),
            variant("fast", 1000),
            variant("own_reference", 1100, ref="lambda x: 2.0 * x"),
            variant("in_place_with_no_reference", 1100, "x.mul_(2)", ref=None),
            variant("wrong", 10, "x + 1"),
            variant("other_op", 10, "x.sin()", ref="torch.sin"),
            variant("other_size", 10, args="lambda: (randn(32),)"),
        ),
        rank=True,
    )
    assert [each.rank for each in report.results] == [4, 1, 2, 2, None, None, None]
    ranking = report.results[0].ranking
    assert ranking.winner == "fast" and ranking.variants[-1].ratio == pytest.approx(1.21, abs=0.01)
    assert "Fastest of 4: fast. " in report_text(report) and re.search(r"\| slow +\| 4 ", to_markdown(report))


def test_times_in_turns_that_other_work_has_swamped_give_no_ranking(bench):
    swamped = variant("a", "20_000 if os.path.exists('busy') else 1000")
    report = bench.report(file_of(swamped, variant("b", "open('busy', 'w').close() or 1500")), rank=True)
    assert all(each.ranking is None and "over 10 times its own median" in each.notes[-1] for each in report.results)


def test_a_key_that_only_the_kernel_takes_is_ranked_at_each_size(bench):
    text = source(
        SPIN
        + f"""
@rooflens.benchmark(args=lambda n: (randn(n),), ref=lambda x: x * 2, sweep={{"n": [8, 16], "BLOCK": [8, 16]}}, {OPTIONS})
def k(x, BLOCK=0):
    spin(1000 if BLOCK == len(x) else 1500)
    return x + x
"""
    )
    results = bench.all(text)
    assert all(each.correct for each in results) and [each.rank for each in results] == [1, 2, 2, 1]
    assert [each.ranking.winner for each in results[1:3]] == ["BLOCK=8", "BLOCK=16"]
    assert " · fastest: BLOCK=8 · " in headline(results[:2])
    assert " · no one fastest variant" in headline(results)


def test_a_key_that_the_reference_takes_too_is_no_variant(bench):
    text = source("""
        @rooflens.benchmark(args=lambda: (randn(8),), ref=lambda x, scale=1: x * scale, warmup=0, iters=1)
        def k(x, scale=1): return scale * x
    """)
    report = bench.report(text, sweep=["scale=2,3"], rank=True)
    assert [(each.correct, each.rank) for each in report.results] == [(True, None)] * 2
    assert "Nothing was ranked" in report.warnings[0]


def test_a_lens_ranks_the_variants_and_forgets_their_standing_when_one_is_edited(connect, home, tmp_path):
    text = file_of(variant("a", 1500), variant("b", 1000), variant("other", 1, "x.sin()", ref="torch.sin"))
    client, path = connect(), tmp_path / "k.py"
    client.open(path, text)
    assert client.titles(path).count("Rank 2 variants") == 2
    command = next(each["command"] for each in client.lenses(path) if each["command"]["title"].startswith("Rank"))
    assert len(client.execute(command["command"], *command["arguments"]).result(PATIENCE)["results"]) == 2
    assert {"Rank 2 of 2, behind b", "Fastest of 2: the next takes 1.50× as long"} <= set(client.titles(path))
    assert "Fastest of 2: b." in client.hover(path, text.split("\n").index("def a(x):"))

    def about_b():
        pages = [
            client.answer("report", show=False, **part)["html"] for part in ({}, {"uri": path.as_uri(), "kernel": "b"})
        ]
        return [client.hover(path, text.split("\n").index("def b(x):")), *pages]

    assert all("Fastest of 2: b." in each for each in about_b())
    client.edit(path, text.replace("spin(1500)", "spin(500)"))
    assert client.titles(path).count("Rank 2 variants") == 2
    assert not any("Fastest of 2" in each or "rank 1 of 2" in each for each in about_b())


def test_variants_keep_their_own_indices(bench):
    plans = [variant(f"by_{n}", "100 * int(x[0])", args=f"lambda: (torch.tensor([{n}]),)") for n in (1, 3)]
    assert [each.rank for each in bench.all(file_of(*plans), rank=True)] == [1, 2]
