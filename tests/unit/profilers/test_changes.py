"""Comparing two recordings, and how all of it is printed."""

import pytest

from rigs.reports import answered
from rooflens.model.profile_responses import Difference
from rooflens.present.terminal.profile import analysis
from rooflens.profilers.changes import compare
from rooflens.profilers.names.matching import pair_names
from rooflens.profilers.table import Configuration, KernelTable


def recording(means, format="nsys-sqlite", device="GPU", launches=10, **setup):
    table = KernelTable(format, device_names={0: device})
    for name, mean in means.items():
        table.launch(name, mean and mean * launches, Configuration(**setup), launches)
    return table.profile()


def test_each_kernel_gets_a_status_and_the_largest_effect_comes_first():
    old = recording({"slow": 1000, "fast": 1000, "steady": 1000, "gone": 50, "untimed": 10})
    new = recording({"slow": 2000, "fast": 800, "steady": 1040, "fresh": 70, "untimed": None}, launches=20)
    assert [(each.name, each.status, each.ratio) for each in compare(new, old)] == [
        ("slow", "slower", 2),
        ("fast", "faster", 0.8),
        ("untimed", "unknown", None),
        ("fresh", "added", None),
        ("gone", "removed", None),
        ("steady", "same", 1.04),
    ]
    printed = analysis(answered(new, old))
    assert all(words in printed for words in ("Against old.csv: 1 slower", "10 → 20", "2.00×", "separate recordings"))


def test_only_what_both_sides_know_can_differ():
    old = recording({"k": 5}, registers=32, shared_bytes=0, grid=(8, 2, 1), block=(64, 1, 1))
    new = recording({"k": 5}, registers=64, grid=(16,), block=(32, 2, 1))
    assert compare(new, old)[0].differences == [
        Difference("registers", 32, 64),
        Difference("block", [64, 1, 1], [32, 2, 1]),
    ]
    assert "registers 32 → 64, block 64×1×1 → 32×2×1" in analysis(answered(new, old))


@pytest.mark.parametrize(("old", "new", "differs"), [(32_910, 32_912, False), (32_910, 32_920, True), (0, 4, True)])
def test_ncus_rounding_of_shared_memory_is_no_difference(old, new, differs):
    (change,) = compare(recording({"k": 5}, shared_bytes=new), recording({"k": 5}, shared_bytes=old))
    assert bool(change.differences) == differs


def test_ncus_times_are_compared_only_with_its_own():
    replayed = recording({"k": 9}, "ncu-raw-csv")
    answer = answered(replayed, recording({"k": 3}))
    assert (answer.changes[0].status, answer.changes[0].ratio) == ("unknown", None)
    assert "ncu replays" in answer.notes[0]
    assert compare(replayed, recording({"k": 3}, "ncu-rep"))[0].ratio == 3


def test_other_devices_few_launches_and_files_without_kernels_are_mentioned():
    notes = " ".join(answered(recording({"k": 9}, device="H100", launches=1), recording({"k": 3}, device="A100")).notes)
    assert "H100 now, A100 before" in notes and "fewer than 5 launches" in notes
    answer = answered(recording({"k": 9}), KernelTable("nsys-mem-time-sum-csv", holds_kernels=False).profile())
    assert answer.changes[0].status == "unknown" and "nothing to compare" in answer.notes[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "void at::<unnamed>::k<(int)4, (bool)0>(const T1 *)",
            "void at::(anonymous namespace)::k<4, false>(float const*)",
        ),
        ("void k<4, Add<float>>(T2)", "void at::k<4ul, at::Add<float> >(at::Add<float>)"),
        ("void k<f(int)::[lambda(float) (instance 2)]>(T1)", "void k<f(int)::{lambda(float)#2}>(int)"),
        ("k(const float *, int)", "k(float const*, int) [clone .kd]"),
        ("_Z1kPf.kd", "k(float*)"),
        ("k", "void ns::k<2>(int)"),
    ],
)
def test_spellings_of_one_kernel_are_matched(one, other):
    assert pair_names([one, "a"], ["b", other], same_tool=False) == {one: other}


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (["void k<4>(int)"], ["void k<(int)8>(int)"]),
        (["a::k(int)"], ["b::k(int)"]),
        (["k(float*)"], ["k(double *)"]),
        (["k"], ["void k<1>(int)", "void k<2>(int)"]),
        (["void k<1>(int)"], ["void a::k<1>(int)", "void b::k<1>(int)"]),
        (["_Z1kILi4EEvPf"], ["_Z1kILi8EEvPf"]),
    ],
)
def test_kernels_that_differ_or_are_in_doubt_are_not_matched(new, old):
    assert pair_names(new, old, same_tool=False) == {}
    assert {
        each.status
        for each in compare(recording(dict.fromkeys(new, 1), "kineto-json"), recording(dict.fromkeys(old, 1)))
    } == {"unknown"}


def test_long_and_hostile_names_leave_the_table_readable():
    names = {f"void k{n}<{'x, ' * 5000}\x1b[2J>(int)\n": 100 + n for n in range(30)}
    printed = analysis(answered(recording(names, device="\x1b[31m")))
    assert "\x1b" not in printed and max(map(len, printed.splitlines())) <= 120
    assert "And 10 more" in printed and printed.index("k29<") < printed.index("k28<")
