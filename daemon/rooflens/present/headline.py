"""A kernel's results in one line: what is wrong with it, if anything, then its time and its share of the roofline."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum, auto

from rooflens.analysis import units
from rooflens.analysis.summary import geometric_means
from rooflens.model.results import Result
from rooflens.present import comparison, hazards, ranking, text
from rooflens.present.comparison import WARNING
from rooflens.present.fitting import HINT_COLUMNS, LENS_COLUMNS, Part, fit, join, part
from rooflens.service.baselines.shared_files import SharedBaseline
from rooflens.worker.protocol import RAN_ON_HOST

CLEARLY_FASTER = 1.02
ON_THE_CPU = "on the CPU"
DOUBTS = ("far past the roof", "disturbed", "unstable")
_FAULTS = {"wrong": "wrong", "error": "error", "timeout": "timed out"}
_FAILS_TASK = "fails the task's check"


class Weight(IntEnum):
    """From what a full line gives up first to what it keeps longest. No figure outlasts a doubt about it."""

    DEVICE = auto()
    NOTES = auto()
    DETAIL = auto()
    UNCHANGED = auto()
    WORDING = auto()
    CHANGE = auto()
    SPEEDUP = auto()
    PASSED = auto()
    RANKING = auto()
    CONDITION = auto()
    EXPLANATION = auto()
    ABBREVIATION = auto()
    ROOFLINE = auto()
    TIME = auto()
    DOUBT = auto()
    PLACE = auto()
    SECOND_PROBLEM = auto()
    VERDICT = auto()
    STALE = auto()


def verdict(result: Result) -> str:
    if result.status != "ok":
        return _FAULTS[result.status]
    if result.skipped:
        return "skipped"
    if result.is_reference:
        return "reference"
    word = "correct" if result.correct else "unchecked"
    if result.median_us is None:
        return f"{word} · checked, not timed" if result.correct else f"{word} · not timed"
    return word


def flags(result: Result) -> list[str]:
    unstable = result.conditions is not None and not result.conditions.stable
    warm_gpu = result.conditions and result.conditions.cache == "warm" and result.device and result.device.kind != "cpu"
    cold_cpu = result.conditions and result.conditions.cache == "cold" and result.device and result.device.kind == "cpu"
    named = (
        *zip(DOUBTS, (result.is_far_past_roof, result.is_disturbed, unstable and not result.is_disturbed)),
        ("launch-bound", result.launch_bound),
        ("warm cache", warm_gpu),
        ("cold cache", cold_cpu),
    )
    task = ["passes the task's check" if result.task_check.passed else _FAILS_TASK] if result.task_check else []
    return task + [name for name, applies in named if applies]


def headline(results: Sequence[Result], *, stale: bool = False, brief: bool = False) -> str:
    """In full, or `brief` for a place with little room that names the target by itself."""
    if brief:
        return fit(parts(results, stale=stale, names_target=False), HINT_COLUMNS)
    return fit(parts(results, stale=stale, names_target=bool(text.on(results[0].target))), None)


def parts(results: Sequence[Result], *, stale: bool, names_target: bool, room: int = LENS_COLUMNS) -> list[Part]:
    """`room` is how long a line of them may be, which decides where a fault's message is cut."""
    before = [part(("stale", Weight.STALE))] if stale else []
    place = list(_place(results, names_target))
    if all(result.skipped for result in results):
        why = ("skipped: too large without a GPU", Weight.EXPLANATION)
        return [*before, part(why, ("skipped", Weight.VERDICT)), *place]
    if len(results) == 1 and results[0].status != "ok":
        word, cause = verdict(results[0]), (results[0].message or "").split(". ")[0].rstrip(".")
        taken = sum(len(each.forms[-1]) + 3 for each in (*before, *place) if each.weights[-1] >= Weight.PLACE)
        said = text.one_line(text.label(f"{word}: {cause}"), max(room - taken, len(word) + 4))
        return [*before, part((said, Weight.EXPLANATION), (word, Weight.VERDICT)), *place]

    ran = [result for result in results if not result.skipped]
    # A script's reference is a point of its own, and is not what the lens is about.
    own = [result for result in ran if not result.is_reference or result.status != "ok"] or ran
    problems = _problems(results, own)
    figures = [*(_figures(results[0]) if len(results) == 1 else _sweep_figures(results, own))]
    figures += _qualifiers(results, own)
    # A narrow editor cuts the line, so doubts come straight after the time and the roofline.
    figures.sort(key=lambda each: each.weights[-1] < Weight.ROOFLINE)
    passed = [_passed(own, is_first=not problems)] if all(result.status == "ok" for result in own) else []
    opening = [*problems, *figures, *passed] if problems else [*passed, *figures]
    notes = len({note for result in results for note in result.notes})
    closing = [part((units.count(notes, "note"), Weight.NOTES))] if notes else []
    return [*before, *opening, *_change(results), *place, *closing]


def essential_columns(results: Sequence[Result], stale: bool) -> int:
    """What the verdict, the time, the roofline and any doubts take, in their fewest words."""
    every = parts(results, stale=stale, names_target=False)
    return len(join([each.forms[-1] for each in every if each.weights[-1] >= Weight.ROOFLINE]))


def gravity(results: Sequence[Result]) -> int:
    """3 if it is wrong or failed, 2 if slower, 1 for a hazard, and otherwise 0."""
    if any(result.status != "ok" or result.fails_task_check for result in results):
        return 3
    return 2 if any(result.is_slower for result in results) else len(hazards.brief(results))


def ran_without_gpu(results: Sequence[Result]) -> bool:
    """Whether this is code for a GPU that ran on the CPU."""
    on_cpu = (each for each in results if each.device and each.device.kind == "cpu")
    return any((each.median_us is None and each.correct) or RAN_ON_HOST in each.notes for each in on_cpu)


def shared_headline(baselines: Sequence[SharedBaseline], columns: int) -> str:
    first = baselines[0]
    figure = units.duration(first.median_us) if len(baselines) == 1 else f"{len(baselines)} results"
    places = dict.fromkeys(each.hardware for each in baselines)
    return text.one_line(text.label(f"Team baseline: {figure} on {' and '.join(places)}"), columns)


def _problems(results: Sequence[Result], own: Sequence[Result]) -> list[Part]:
    """The gravest first. Each is said in full, or in a word or two."""
    found = []
    for status, word in _FAULTS.items():
        if failing := [result for result in own if result.status == status]:
            more = f" and {len(failing) - 1} more" if len(failing) > 1 else ""
            point = text.one_line(text.parameters(failing[0]) or failing[0].name, 60)
            found.append((f"{word} at {point}{more}", f"{word} at {len(failing)} of {len(own)}"))
    if any(result.fails_task_check for result in own):
        found.append((f"{WARNING} {_FAILS_TASK}", f"{WARNING} fails the task"))
    if slower := [result.comparison for result in results if result.comparison and result.is_slower]:
        worst = max(slower, key=lambda each: each.ratio)
        stored = " (stored)" if worst.method == "stored" else ""
        found.append((f"{WARNING} {comparison.overall(results)}", f"{WARNING} {comparison.brief(worst)}{stored}"))
    found += [(f"{WARNING} {summary}", f"{WARNING} hazard") for summary in hazards.brief(own)]
    return [
        part((full, Weight.EXPLANATION), (short, Weight.SECOND_PROBLEM if index else Weight.VERDICT))
        for index, (full, short) in enumerate(found)
    ]


def _passed(own: Sequence[Result], is_first: bool) -> Part:
    """The verdict of the least checked point."""
    weakest = min(own, key=lambda result: (bool(result.correct), result.median_us is None))
    said = verdict(weakest)
    weight = Weight.VERDICT if is_first else Weight.PASSED if said == "correct" else Weight.DOUBT
    return part(
        (said, min(weight, Weight.ABBREVIATION)),
        (said.replace("checked, not", "not"), weight),
        is_caveat=said != "correct",
    )


def _figures(result: Result) -> Iterator[Part]:
    if result.time_us is not None:
        yield part((text.latency(result), Weight.WORDING), (units.duration(result.time_us), Weight.TIME))
    if result.pct_roofline is not None:
        share = units.percent(result.pct_roofline)
        yield part((f"{share} of roofline ({result.bound})", Weight.DETAIL), *_roofline(share))
    if result.speedup_vs_ref is not None:
        yield part((f"{units.figure(result.speedup_vs_ref)}× {result.reference}", Weight.SPEEDUP))


def _roofline(share: str) -> list[tuple[str, float]]:
    return [(f"{share} of roofline", Weight.ABBREVIATION), (f"{share} roof", Weight.ROOFLINE)]


def _sweep_figures(every: Sequence[Result], own: Sequence[Result]) -> Iterator[Part]:
    good = [result for result in own if result.status == "ok"]
    if means := geometric_means(every):
        mean = units.duration(means[0].geomean_us)
        yield part((f"geometric mean {mean}", Weight.ABBREVIATION), (f"geomean {mean}", Weight.TIME))
    elif times := [result.time_us for result in good if result.time_us is not None]:
        yield part((" to ".join(dict.fromkeys(map(units.duration, (min(times), max(times))))), Weight.TIME))
    if percents := [result.pct_roofline for result in good if result.pct_roofline is not None]:
        low, high = units.percent(min(percents)), units.percent(max(percents))
        yield part(*_roofline(high if low == high else f"{low[:-1]} to {high}"))
    if best := ranking.best(every):
        yield part((best, Weight.RANKING))
    values = [value for result in own for value in result.params.values()]
    noun = "size" if values and all(type(value) is int for value in values) else "point"
    if compared := [result for result in own if result.speedup_vs_ref is not None]:
        to_time = sum(each.median_us is not None or each.status != "ok" for each in own)  # a task's tests are not
        unknown = sum(bool(each.ref_median_us) for each in good) - len(compared)
        no_ratio = f" ({unknown} with no ratio)" if unknown else ""
        score = f"{compared[0].reference} at {sum(map(_beats_reference, compared))} of {to_time}"
        full, short = f"faster than {score} {noun}s{no_ratio}", f"beats {score}{no_ratio}"
        yield part((full, Weight.WORDING), (short, Weight.SPEEDUP))
    else:
        yield part((units.count(len(own), noun), Weight.SPEEDUP))


def _beats_reference(result: Result) -> bool:
    return (result.speedup_vs_ref or 0) >= CLEARLY_FASTER and (result.speedup_low is None or result.speedup_low > 1)


def _qualifiers(every: Sequence[Result], own: Sequence[Result]) -> Iterator[Part]:
    # One point that fails its task's check outweighs those that pass.
    telling = [result for result in own if result.fails_task_check] or own
    for flag in dict.fromkeys(flag for result in telling for flag in flags(result) if flag != _FAILS_TASK):
        yield part((flag, Weight.DOUBT if flag in DOUBTS else Weight.CONDITION), is_caveat=True)
    skipped = [result for result in every if result.skipped]
    if left_out := [result for result in skipped if not result.is_reference] or skipped:
        yield part((f"{len(left_out)} skipped", Weight.DOUBT), is_caveat=True)


def _change(results: Sequence[Result]) -> Iterator[Part]:
    verdicts = {result.comparison.verdict for result in results if result.comparison}
    if verdicts and "slower" not in verdicts:
        yield part((comparison.overall(results), Weight.UNCHANGED if verdicts == {"same"} else Weight.CHANGE))


def _place(results: Sequence[Result], names_target: bool) -> Iterator[Part]:
    on = f"on {text.one_line(results[0].target, 24)}" if names_target else ""
    device = next((result.device for result in results if result.device and result.median_us), None)
    if ran_without_gpu(results):
        yield part((f"{ON_THE_CPU} {on}".strip(), Weight.PLACE), is_caveat=True)
    elif device and on:
        yield part((f"{device.name} {on}", Weight.DEVICE), (on, Weight.PLACE), is_caveat=True)
    elif device:
        yield part((device.name, Weight.DEVICE))
    elif on:
        yield part((on, Weight.PLACE), is_caveat=True)
