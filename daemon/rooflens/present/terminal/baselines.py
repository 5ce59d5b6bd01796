"""What `rooflens baseline` did, and the current baselines."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from rooflens.analysis import units
from rooflens.model.baselines import BaselineAction, BaselineEntry, BaselineResponse
from rooflens.present import comparison, text, width
from rooflens.present.text import relative

_DONE = {"accept": "Accepted", "pin": "Pinned", "clear": "Cleared", "share": "Shared"}


def done(action: BaselineAction, outcome: BaselineResponse) -> str:
    summary = f"{_DONE[action]} {outcome.changed} baseline{'s' * (outcome.changed != 1)}."
    return summary + (" Commit the files under .rooflens/baselines." if outcome.files else "")


def print_outcome(action: BaselineAction, outcome: BaselineResponse, console: Console) -> None:
    lines = [Text(text.one_line(relative(file)), "dim") for file in outcome.files]
    for standing in outcome.baselines if action != "share" else ():
        lines += _standing(standing, with_history=action == "show")
    if action != "show":
        lines.append(Text(done(action, outcome)))
    for line in lines or [Text("There are no baselines here. A kernel's first good run becomes one.")]:
        console.print(Text(width.fitted(line.plain), line.style), soft_wrap=True)


def _standing(standing: BaselineEntry, with_history: bool) -> list[Text]:
    baseline = standing.baseline
    params = text.assignments(standing.params)
    title = (
        f"{relative(standing.path)}::{standing.function}"
        + (f" [{params}]" if params else "")
        + text.on(standing.target)
    )
    where = ", ".join(standing.setup.split("; ")[:2])
    lines = [
        Text(text.one_line(title), "bold"),
        Text(text.one_line(f"  {units.duration(baseline.median_us)} ({comparison.origin(baseline)}) on {where}")),
    ]
    for past in standing.history if with_history else ():
        time = units.duration(past.median_us) if past.median_us and past.status == "ok" else past.status
        mark = "baseline" if past.run == baseline.run else ""
        row = f"  run {past.run:<6}{comparison.when(past.measured_at)}{time:>10}  "
        lines.append(Text(f"{row}{comparison.commit(past.commit, past.modified)}  {mark}".rstrip(), "dim"))
    return lines
