"""Guesses from a statement's text whether it prepares what a benchmark uses, or only tests and reports."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Set

from rooflens.worker.common.script_sites import mentions
from rooflens.worker.loading.script.variables import declared_outside, root_name

PLOTTING = frozenset(("matplotlib", "pylab", "seaborn", "plotly", "pandas", "tabulate", "pytest", "IPython"))

_REPORTS = re.compile(
    r"test|check|verif|valid|assert|correct|compar|allclose|diff|print|plot|show|display|save|dump|write|report|profil"
    r"|^open$|^to_(csv|json|markdown)|^(log|info|debug|warn|warning|error|exit|quit|mkdir|makedirs)$",
    re.IGNORECASE,
)
_SETS_UP = re.compile(
    r"^_*(set|init|fill|load|register|enable|disable|configure|patch|apply|use|prepare|add_?sitedir|chdir|putenv)"
    r"|seed|filter(warnings)?$|^(append|insert|extend|update|define|impl)$|[a-z]_$"
)
_INERT_DECORATORS = frozenset(
    (
        *("jit", "autotune", "heuristics", "compile", "no_grad", "inference_mode", "script", "constexpr_function"),
        *(
            "dataclass",
            "cache",
            "lru_cache",
            "contextmanager",
            "perf_report",
            "parametrize",
            "skip",
            "skipif",
            "fixture",
        ),
    )
)


def callee_name(call: ast.expr) -> str:
    node = call.func if isinstance(call, ast.Call) else call
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def only_reports(call: ast.expr) -> bool:
    name = callee_name(call)
    return bool(_REPORTS.search(name)) and not name.startswith("set_")


def registers_itself(node: ast.stmt) -> bool:
    """Whether a definition may matter though nothing names it, as a custom op's does."""
    decorators = getattr(node, "decorator_list", ())
    return any(callee_name(each) not in _INERT_DECORATORS and root_name(each) != "pytest" for each in decorators)


def prepares(call: ast.Call, needed: Set[str], modules: Set[str], functions: Mapping[str, ast.stmt]) -> bool:
    """For a call whose value is not used. `modules` are the imported names, and `functions` the file's own."""
    if only_reports(call):
        return False
    name, root = callee_name(call), root_name(call)
    data = needed - modules - functions.keys()
    if root in data and isinstance(call.func, ast.Attribute):
        return True
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    # Constants and parsed options are passed everywhere, and nothing changes them.
    mutable = {each for each in map(root_name, given) if each in data and each not in ("args", "device", "dtype")}
    if isinstance(call.func, ast.Subscript):  # a launch, which may fill its arguments
        return bool(mutable)
    if _SETS_UP.search(name):
        is_in_place = name.endswith("_") and isinstance(call.func, ast.Attribute)
        return bool(mutable) if is_in_place else root in modules or root in functions or root == "setattr"
    if any(keyword.arg == "out" and root_name(keyword.value) in data for keyword in call.keywords):
        return True
    return root in functions and _changes(functions[root], data, given)


def _changes(function: ast.stmt, data: Set[str], given: list[ast.expr]) -> bool:
    """Whether one of the file's functions assigns a needed global, or changes a needed object in place."""
    parameters = [each.arg for each in ast.walk(getattr(function, "args", function)) if isinstance(each, ast.arg)]
    local = {each.id for each in ast.walk(function) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    passed = {name for name, value in zip(parameters, given) if mentions(value) & data}
    watched = (data - local - set(parameters)) | passed
    for node in ast.walk(function):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            if root_name(node) in watched:
                return True
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call) and not only_reports(call):
            in_place = call.args[:1] if callee_name(call).endswith("_") else []
            if any(root_name(each) in watched for each in (call.func, *in_place)):
                return True
    return bool(declared_outside(function) & data)
