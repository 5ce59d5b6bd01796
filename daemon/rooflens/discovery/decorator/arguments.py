"""Checks the decorator's arguments as they are typed."""

from __future__ import annotations

import ast
import difflib

from rooflens.discovery.runnable import Mistake
from rooflens.discovery.syntax import code_point_column
from rooflens.worker.protocol import DECORATOR_OPTIONS, HAZARD_KINDS

_SYNONYMS = {
    "reference": "ref",
    "baseline": "ref",
    "inputs": "args",
    "flops": "flops_per_call",
    "bytes": "bytes_per_call",
    "iterations": "iters",
    "rep": "iters",
    "runs": "iters",
}
_NEEDS_ARGS = "The decorator needs args=, a function that returns the kernel's arguments: args=lambda: (x, y)."


def check_arguments(node: ast.expr, lines: list[str]) -> list[Mistake]:
    def problem(message: str, at: ast.expr | ast.keyword, length: int = 0, fix: str | None = None) -> Mistake:
        line = lines[at.lineno - 1]
        start = code_point_column(line, at.col_offset)
        end = code_point_column(line, at.end_col_offset if at.end_lineno == at.lineno else None)
        return Mistake(message, at.lineno, start, start + length if length else end, fix)

    if not isinstance(node, ast.Call):
        return [problem(_NEEDS_ARGS, node)]
    problems = []
    given = {keyword.arg for keyword in node.keywords}
    for keyword in node.keywords:
        name, value = keyword.arg, keyword.value
        if name is not None and name not in DECORATOR_OPTIONS:
            meant = _SYNONYMS.get(name) or next(iter(difflib.get_close_matches(name, DECORATOR_OPTIONS, 1)), None)
            advice = f"Did you mean {meant}?" if meant else f"It takes {', '.join(DECORATOR_OPTIONS)}."
            problems.append(problem(f"The decorator has no argument {name}. {advice}", keyword, len(name), meant))
            given.add(meant or name)
        elif name == "args" and isinstance(value, (ast.Tuple, ast.List, ast.Constant)):
            problems.append(
                problem(
                    "args must be a function, so that it can make fresh inputs: put lambda: before this.",
                    value,
                )
            )
        elif name == "cache" and isinstance(value, ast.Constant) and value.value not in (None, "cold", "warm"):
            problems.append(problem('cache must be "cold" or "warm".', value))
        elif name == "assume" and isinstance(value, ast.Constant) and value.value is not None:
            problems.append(problem('assume takes a list, such as ["layout"].', value))
        elif name == "assume" and isinstance(value, (ast.List, ast.Tuple, ast.Set)):
            unknown = (each for each in value.elts if isinstance(each, ast.Constant) and each.value not in HAZARD_KINDS)
            problems += [problem(f"The kinds of hazard are {', '.join(HAZARD_KINDS)}.", each) for each in unknown]
    if len(node.args) > 1:
        problems.append(
            problem("Only the name may be positional. Give this as a keyword, such as args=.", node.args[1])
        )
    elif "args" not in given and None not in given:  # None stands for **options
        problems.append(problem(_NEEDS_ARGS, node.func))
    return problems
