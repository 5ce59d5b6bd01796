"""Puts advice on the source line most to blame, from ncu's source page with CUDA and SASS together."""

from __future__ import annotations

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rooflens.model.profile import Advice, ProfiledKernel
from rooflens.profilers.io.files import opened
from rooflens.profilers.io.sheet import Lines
from rooflens.profilers.names.matching import pair_names

Place = tuple[str, int, str]  # a path, a line and its text
Blame = defaultdict[str, Counter[Place]]  # for each measure, its amount on each path and line

_GLOBAL, _SHARED = "L2 Theoretical Sectors Global Excessive", "L1 Wavefronts Shared Excessive"
_EXECUTED = "Instructions Executed"
_ACCESS_RULES = {
    "UncoalescedGlobalAccess": _GLOBAL,
    "MemoryCacheAccessPattern": _GLOBAL,
    "UncoalescedSharedAccess": _SHARED,
    "SharedMemoryConflicts": _SHARED,
}
# How the first sentence of the rule CPIStall words each reason.
_STALLS = {
    "scoreboard dependency on a L1TEX": "stall_long_sb",
    "scoreboard dependency on a MIO": "stall_short_sb",
    "local and global": "stall_lg",
    "texture operations": "stall_tex",
    "instruction queue to be not full": "stall_mio",
    "CTA barrier": "stall_barrier",
    "memory barrier": "stall_membar",
    "execution pipe": "stall_math",
    "fixed latency": "stall_wait",
    "constant cache": "stall_imc",
    "branch target": "stall_branch_resolving",
}
_INSTRUCTIONS = {
    "fp64": re.compile(r"\bD(?:ADD|MUL|FMA|SETP)\b"),
    "non-fused FP64": re.compile(r"\bD(?:ADD|MUL)\b"),
    "non-fused FP32": re.compile(r"\bF(?:ADD|MUL)\b"),
}
_MEASURES = (_GLOBAL, _SHARED, *_STALLS.values())
_NOT_A_DIGIT = re.compile("[^0-9]")


def place_advice(path: Path, kernels: list[ProfiledKernel]) -> bool:
    """Attaches source lines to the kernels' advice. Returns whether the page had any source lines."""
    blames: defaultdict[str, Blame] = defaultdict(lambda: defaultdict(Counter))
    for function, place, sass, cells in _instructions(path):
        blame = blames[function]
        for measure in _MEASURES:
            if amount := _amount(cells.get(measure, "")):
                blame[measure][place] += amount
                blame[f"{measure} {cells.get('Access Operation', '').partition('(')[0]}"][place] += amount
        for measure, pattern in _INSTRUCTIONS.items():
            if pattern.search(sass):
                blame[measure][place] += _amount(cells.get(_EXECUTED, ""))
    pairs = pair_names([kernel.name for kernel in kernels], list(blames), same_tool=False)
    for kernel in kernels:
        for advice in kernel.advice if kernel.name in pairs else ():
            for (file, line, text), amount in blames[pairs[kernel.name]][_measure(advice)].most_common(1):
                if amount:
                    advice.path, advice.line, advice.source = file, line, text or None
    return bool(blames)


def _measure(advice: Advice) -> str:
    opening = advice.message.split(". ")[0]
    if advice.rule in _ACCESS_RULES and "local " not in opening:
        operation = " Load" if " loads" in opening else " Store" if " stores" in opening else ""
        return _ACCESS_RULES[advice.rule] + operation
    if advice.rule == "CPIStall":
        return next((column for words, column in _STALLS.items() if words in opening), "")
    if advice.rule == "FPInstructions":
        return next((kind for kind in _INSTRUCTIONS if kind in opening), "")
    return "fp64" if advice.rule == "SOLFPRoofline" and "fp64 bound" in advice.message else ""


def _instructions(path: Path) -> Iterator[tuple[str, Place, str, dict[str, str]]]:
    """Yields the SASS instructions. Each has its own row, under the row of its source line."""
    function, file, line, source, header = "", "", None, "", list[str]()
    with opened(path) as text:
        for row in csv.reader(Lines(path, text)):
            if len(row) < 2:
                continue
            if row[0] in ("File Path", "File Name"):
                file, line = row[1], None
            elif row[0] in ("Function Name", "Kernel Name"):
                function, line = row[1], None
            elif "Address" in row[:4] and not row[0].isdecimal():
                header = row
            elif row[0]:
                # The compiler files its own routines, such as division, under the function's closing brace.
                line = _amount(row[0]) if row[0][0].isdecimal() and row[1].strip() != "}" else None
                source = row[1].strip()
            elif line and file and len(row) == len(header):
                cells = dict(zip(header, row))  # of the two named Source, this keeps the SASS
                yield function, (file, line, source), cells.get("Source", ""), cells


def _amount(cell: str) -> int:
    """Parses a count. It is whole, so any mark in it is a thousands separator."""
    return 0 if cell in ("0", "-") else int(_NOT_A_DIGIT.sub("", cell.partition("(")[0][:30]) or 0)
