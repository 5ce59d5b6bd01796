"""Rewords the next step of a message for an editor, where there are no flags to give.

Messages are written once, for the command line, and are stored with results that any front may show. Each pattern
has enough of our own sentence around the flag that a message of the user's code is left alone.
"""

from __future__ import annotations

import copy
import re
from dataclasses import replace
from functools import partial
from typing import TypeVar

from rooflens.model.hardware import MeasureResponse
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.results import Result
from rooflens.model.trace import TraceResponse

_Noted = TypeVar("_Noted", TraceResponse, ProfileResponse, MeasureResponse)

# With VS Code's palette: its title. Otherwise: what any editor has.
_REMEDIES = {
    "sizes": ("Benchmark with Other Sizes", "the command's `sweep`"),
    "reference": ("Benchmark with Another Reference", "the command's `ref`"),
    "interpreter": ("Choose Interpreter", "the rooflens.python setting"),
    "target": ("Choose Target and Device", "the rooflens.target setting"),
    "device": ("Choose Target and Device", "the rooflens.device setting"),
    "add": ("Choose Target and Device", "`rooflens targets add NAME` in a terminal"),
    "edit": ("Edit Target", "targets.toml"),
    "check": ("Check Target", "`rooflens targets check` in a terminal"),
    "tool": ("Profile Kernel with", "the command's `tool`"),
    "program": ("Profile Program with", "the command's `tool`"),
    "bench": ("Benchmark All Kernels in Workspace", "Benchmark this kernel"),
    "against": ("Compare Kernel with Git Ref", "the command's `against`"),
    "share": ("Share Baseline with the Team", "`rooflens baseline share` in a terminal"),
    "analyze": ("Analyze profile", "`rooflens profile analyze` in a terminal"),
}
_SIZES = r"((?:--sweep \S+?=[^\s,.]+ ?)+)"
_REWORDINGS = [
    (r"raise --timeout( or the rooflens\.timeout setting)?", "raise the rooflens.timeout setting"),
    (r"that far within --timeout", "that far within the rooflens.timeout setting"),
    (r"interpreter with --python or the rooflens\.python setting", "interpreter with {interpreter}"),
    (r"interpreter with `python` under \[.*?\] in targets\.toml", "interpreter with {edit}"),
    (rf"(smaller size, such as|Reduce them, as in) {_SIZES}", r"\1 \2 with {sizes}"),
    (r"Give it with --sweep (\S+=VALUE)", r"Give \1 with {sizes}"),
    (r"(Choose some with|fixes them\. Use) --sweep", r"\1 {sizes}"),
    (r"no size globals for --sweep to replace", "no size globals to replace"),
    (r"Give one --sweep for each key", "Give each key its values"),
    (r"--sweep (?=\S+ (takes|had no effect)|takes values|.* (is not KEY|is not a name|has a thousands))", ""),
    (r"(Name another|Name one) with --ref", r"\1 with {reference}"),
    (r"name it with --ref (\S+)\.", r"name \1 with {reference}."),
    (r"--ref (?=\S+ is no provider)", ""),
    (r"--ref had no effect", "The reference that you named had no effect"),
    (r"--problem had no effect", "The problem that you named had no effect"),
    (r"with --problem FILE, or pick it in the editor", "with Pick the problem, above the class"),
    (r"had already opened them\. Use --device", "had already opened them. Use {device}"),
    (r"Name that machine with --target, or give --hardware cpu", "Choose that machine with {target}"),
    (r"Name one target with --target", "Choose one with {target}"),
    (r"With --target, one on another machine serves", "One on another machine serves, if you choose it with {target}"),
    (r"(Add one with|as a target:) `?rooflens targets add NAME --host HOST`?", r"\1 {add}"),
    (r"See `rooflens targets list`", "See {target}"),
    (r"run `rooflens targets check \S+ --trust \S+`", "trust it with {check}"),
    (r"`--tool nsys`, `--tool torch` and `rooflens trace` need", "nsys, torch.profiler and a trace need"),
    (r"(record this with|record one with) --tool torch", r"\1 torch.profiler, through {program}"),
    (r"(GPU, or|\. Use) `?--tool (nsys|torch)`?", r"\1 \2, through {tool}"),
    (r"Run `rooflens bench \.` first", "Start with {bench}"),
    (r"`rooflens bench --against` runs", "{against} runs"),
    (r"run `rooflens baseline share` again", "share it again with {share}"),
    (r"own trace to `rooflens profile analyze`", "own trace to {analyze}"),
    (r"`rooflens capture FILE::FUNCTION -- COMMAND`", "Capture its calls as a benchmark, above that function"),
    (r"`rooflens compile` shows a CUDA file's", "The lens Show registers and spills gives a CUDA file's"),
    (r"Run `rooflens compile` on its file", "Use Show machine code on its file"),
    (r"with __launch_bounds__, or --block", "with __launch_bounds__"),
    (r"Give an expression its shapes with -s", "Give an expression its shapes"),
    (r"as in -s \S+=4096,4096, (or a value if it is no tensor), as in -s \S+=", r"as in 4096,4096, \1, as in "),
    (r"as in -s idx=512:int64 or -s mask=8,8:bool", "as in 512:int64 or 8,8:bool"),
    (r"Trace less, or lower --runs", "Trace less"),
    (r"Remove it, or give --output-dir", "Remove it"),
    (r"(?<=\. )Give --output-dir\.", "Make that folder writable."),
    (r"^Correct --(?=\w+[.:])", "Correct "),
    # The editor has no control for these.
    (r"with --kernel-include or --launch-count", "in a terminal, with `rooflens profile run --kernel-include`"),
    (r"this one, give --hardware cpu", "this one, run `rooflens profile analyze --hardware cpu` in a terminal"),
    (r"Name the card with --hardware", "Name the card in a terminal, with `rooflens profile analyze --hardware`"),
    (r"`profile analyze --whole` includes", "In a terminal, `rooflens profile analyze --whole` includes"),
    (r"(For a benchmark of op 1): (rooflens .* --extract 1)", r"\1, run `\2` in a terminal"),
    (r"has changed, add --fresh", "has changed, run `rooflens hardware measure --fresh` in a terminal"),
    (r"compare them with --save and --compare", "compare them in a terminal, with `rooflens bench --save`"),
    (r", which --json lists|, and \d+ more in --json", ""),
]
_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _REWORDINGS]
_MAY_APPLY = re.compile(r" -s\b|--|`|targets")


def for_editor(message: str, has_palette: bool) -> str:
    """`has_palette` is for VS Code, whose extension gives a button for a command that a message names."""
    if not _MAY_APPLY.search(message):
        return message
    names = {key: f"Rooflens: {title}" if has_palette else other for key, (title, other) in _REMEDIES.items()}
    for pattern, replacement in _PATTERNS:
        message = pattern.sub(partial(_expanded, replacement.format(**names)), message)
    return message


def _expanded(replacement: str, found: re.Match[str]) -> str:
    return found.expand(replacement).replace("--sweep ", "")


def with_reworded_notes(answer: _Noted, has_palette: bool) -> _Noted:
    """A copy to show, of a trace, a profile or measured hardware."""
    shown = copy.copy(answer)
    shown.notes = [for_editor(note, has_palette) for note in answer.notes]
    return shown


def reworded(result: Result, has_palette: bool) -> Result:
    """A copy to show. The stored result keeps the command line's words."""
    reword = partial(for_editor, has_palette=has_palette)
    return replace(
        result,
        message=result.message and reword(result.message),
        notes=list(map(reword, result.notes)),
        trials=result.trials and replace(result.trials, notes=list(map(reword, result.trials.notes))),
    )
