"""The lens, the hint and the hover's opening, for any mix of results."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigs.timed import H100, placed
from rooflens.model.results import Baseline, Comparison
from rooflens.present.editor.hint import hint
from rooflens.present.editor.hover import hover
from rooflens.present.fitting import HINT_COLUMNS, SEPARATOR, fit
from rooflens.present.headline import parts
from rooflens.worker.protocol import Hazard

GOOD = replace(placed(1100, H100, bytes=3 * 10**9), speedup_vs_ref=1.8, reference="torch")
WORDS = st.text("abc $(])", min_size=1, max_size=150)


@st.composite
def kernels(draw):
    target, points = draw(st.sampled_from(["local", "gpu-box", "x" * 64])), []
    for size in range(draw(st.integers(1, 4))):
        verdict = draw(st.sampled_from([None, "same", "slower", "faster"]))
        changes = ["registers 64 → 96", draw(WORDS)]
        point = replace(
            GOOD,
            target=target,
            params={draw(st.sampled_from(["n", "long_name" * 9])): size},
            status=draw(st.sampled_from(["ok"] * 5 + ["wrong", "error"])),
            message=draw(WORDS),
            comparison=verdict and Comparison(verdict, 1.12, "paired", 1.11, 1.13, 3, changes=changes),
            baseline=verdict and Baseline("git", 980, label=draw(WORDS)),
            hazards=draw(st.lists(WORDS.map(lambda words: Hazard("race", f"breaks {words}", words)), max_size=2)),
            conditions=replace(GOOD.conditions, stable=draw(st.booleans())),
        )
        points.append(point if point.status == "ok" else replace(point, comparison=None, hazards=[]))
    return points


@settings(max_examples=150)
@given(kernels(), st.booleans(), st.sampled_from([41, 92]))
def test_a_lens_fits_with_the_gravest_first_and_its_hint_adds_to_it(results, stale, columns):
    names_target = results[0].target != "local"
    lens = fit(parts(results, stale=stale, names_target=names_target, room=columns), columns)
    statuses = {each.status for each in results}
    if "wrong" in statuses or "error" in statuses:
        gravest = "wrong" if "wrong" in statuses else "error"
    elif any(each.is_slower for each in results):
        gravest = "⚠ (12% )?slower"
    else:
        gravest = "⚠ (breaks|hazard)" if any(each.hazards for each in results) else "correct"
    assert len(lens) <= columns and re.match("stale · " * stale + gravest, lens)
    assert "$(" not in lens and "](" not in lens
    if "1.10 ms" in lens:
        assert ("unstable" in lens) == any(not each.conditions.stable for each in results)
        assert (" on " in lens) >= names_target
    if columns == 92 and statuses == {"ok"} and len(results[0].target) < 10:
        assert re.search(r"1\.10 ms.* · 81% (of )?roof", lens)

    said = hint(results, lens, HINT_COLUMNS)
    assert len(said) <= HINT_COLUMNS and not set(said.split(SEPARATOR)) & set(lens.split(SEPARATOR))


@pytest.mark.parametrize("doubt", [{}, {"stable": False}, {"disturbed": True}], ids=str)
@pytest.mark.parametrize("method", ["paired", "stored"])
def test_a_slower_kernel_is_still_called_correct_when_its_time_is_in_doubt(doubt, method):
    slower = replace(
        GOOD,
        speedup_vs_ref=0.0311,
        comparison=Comparison("slower", 1.33, method, 1.3, 1.4, 3),
        baseline=Baseline("best", 830),
        conditions=replace(GOOD.conditions, **doubt),
    )
    lens = fit(parts([slower], stale=False, names_target=False, room=92), 92)
    assert lens.startswith("⚠ 33% slower") and "correct" in lens.split(SEPARATOR)


def test_the_hover_opens_with_the_answer_the_baseline_and_the_next_step_and_repeats_no_diagnostic():
    found = Comparison("slower", 1.12, "paired", 1.11, 1.13, 3, changes=["registers 64 → 96"])
    slower = replace(GOOD, comparison=found, baseline=Baseline("best", 980))
    answer, baseline, step = hover([slower], None).split("\n\n")[0].split("  \n")
    assert answer.startswith("**k** · ⚠ 12% slower than baseline · 1.10 ms") and "81% of roofline" in answer
    assert baseline == "**Baseline:** 980 µs, best so far." and step.startswith("**Next:** Diff it")
    sentence = "12% slower than baseline (time ratio 1.120, 1.110 to 1.130): registers 64 → 96."
    assert sentence in hover([slower], None) and "time ratio" not in hover([slower], None, said_above=[sentence])
