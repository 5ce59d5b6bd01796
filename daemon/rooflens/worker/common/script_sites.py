"""Finds a script's `perf_report` functions and bare `do_bench` calls, the same way for the lens and for the loader."""

from __future__ import annotations

import ast
import bisect
import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from rooflens.worker.common.syntax import Function, blocks_of, first_line, own_expressions

REPORT = "perf_report"
TIMERS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
_MODULE = "triton.testing"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_WORD = re.compile(r"[\w\x80-\U0010ffff]+")  # \w alone leaves out the combining marks that a name may have

Scope = tuple[ast.stmt, ...]  # the functions and classes around a statement


@dataclass
class Site:
    """A use of `perf_report`, or a call of `do_bench`."""

    call: ast.Call
    statement: ast.stmt
    scope: Scope
    is_report: bool
    function: Function | None = None  # the one that a report is of, if it is in this file
    name: str = ""

    @property
    def lines(self) -> tuple[int, int, int]:
        """The first, that of `def` or the call, and the last."""
        node = self.statement
        if isinstance(node, _FUNCTIONS):
            return first_line(node), node.lineno, node.end_lineno or node.lineno
        return self.call.lineno, self.call.lineno, self.call.end_lineno or self.call.lineno


class Script:
    def __init__(self, text: str, tree: ast.Module) -> None:
        self._lines = unicodedata.normalize("NFKC", text).split("\n")  # as Python reads names
        self._statements = list(_statements(tree))
        self._aliases = _aliases(node for node, _ in self._statements)
        uses = list(self._uses())
        self.reports = [site for site in uses if site.is_report]
        self.timers = [site for site in uses if not site.is_report]
        self.reports += self._wrapped_reports(text)

    def runnable_sites(self) -> list[Site]:
        """Those that running the script would reach. A report's own do_bench calls are part of it."""
        in_reports = {id(site.function) for site in self.reports}
        bare = [site for site in self.timers if not any(id(owner) in in_reports for owner in site.scope)]
        bare = list({site.call.lineno: site for site in reversed(bare) if self._is_reached(site)}.values())[::-1]
        _name_timers(bare)
        return sorted([*filter(self._is_reached, self.reports), *bare], key=lambda site: site.lines)

    def callers(self, scopes: Collection[Scope]) -> set[str]:
        """The names whose use may run code in these scopes. A method's is written with a dot before it."""
        in_reports = {id(site.function) for site in self.reports}
        names = {name for scope in scopes if scope and id(scope[-1]) not in in_reports for name in _names_of(scope)}
        pending = list(names)
        while pending:
            name = pending.pop()
            for node, scope, code in self._definitions_by_word.get(name.lstrip("."), ()):
                more = _names_defined_by(node, scope) - names
                if more and id(node) not in in_reports and name in mentions(code):
                    names |= more
                    pending += more
        return names

    def functions_named(self, names: Collection[str]) -> list[Function]:
        """Inner ones come before those around them."""
        return [
            node
            for node, scope in reversed(self._statements)
            if isinstance(node, _FUNCTIONS) and any(name in names for name in _names_of((*scope, node)))
        ]

    @cached_property
    def _definitions_by_word(self) -> dict[str, list[tuple[ast.stmt, Scope, ast.stmt | ast.expr]]]:
        """The functions and aliases whose text has each word, so that only those need their syntax tree searched."""
        found = collections.defaultdict(list)
        for node, scope in self._statements:
            code = node if isinstance(node, _FUNCTIONS) else _assigned_value(node)
            if code is not None:
                for word in set(_WORD.findall("\n".join(self._lines[first_line(code) - 1 : code.end_lineno]))):
                    found[word].append((node, scope, code))
        return dict(found)

    @cached_property
    def _called_at_top(self) -> set[str]:
        parts = (part for node, scope in self._statements if not scope for part in own_expressions(node))
        calls = (each for part in parts for each in ast.walk(part) if isinstance(each, ast.Call))
        return {name for call in calls for name in mentions(call)}

    def _is_reached(self, site: Site) -> bool:
        return not site.scope or bool(self.callers([site.scope]) & self._called_at_top)

    def _uses(self) -> Iterator[Site]:
        names = {*TIMERS, REPORT, *(name for name, meaning in self._aliases.items() if meaning.count(".") == 2)}
        pattern = re.compile("|".join(map(re.escape, names)))
        lines = [number for number, line in enumerate(self._lines, 1) if pattern.search(line)]
        for node, scope in self._statements:
            for part in own_expressions(node):
                first = bisect.bisect_left(lines, part.lineno)
                if first < len(lines) and lines[first] <= (part.end_lineno or 0):
                    yield from self._uses_in(part, node, scope)

    def _wrapped_reports(self, text: str) -> list[Site]:
        """A project may have its own decorator around perf_report. The function's `run` gives that away."""
        known = {id(site.function) for site in self.reports}
        timing = {id(site.scope[-1]): site.scope for site in self.timers if site.scope}
        return [
            Site(decorator, node, tuple(scope), True, node, _prefix(scope) + node.name)
            for *scope, node in timing.values()
            if isinstance(node, _FUNCTIONS) and id(node) not in known and f"{node.name}.run(" in text
            for decorator in node.decorator_list[:1]
            if isinstance(decorator, ast.Call)
        ]

    def _uses_in(self, part: ast.expr, node: ast.stmt, scope: Scope) -> Iterator[Site]:
        prefix = _prefix(scope)
        if isinstance(node, _FUNCTIONS):  # a do_bench here is an autotuner's
            if isinstance(part, ast.Call) and self._meaning(part) == REPORT:
                yield Site(part, node, scope, True, node, prefix + node.name)
            return
        for call in (each for each in ast.walk(part) if isinstance(each, ast.Call)):
            if self._meaning(call) in TIMERS:
                yield Site(call, node, scope, False, name=prefix)
            elif isinstance(call.func, ast.Call) and call.args and self._meaning(call.func) == REPORT:
                name = _last_name(call.args[0]) or REPORT
                yield Site(call.func, node, scope, True, next(iter(self.functions_named([name])), None), prefix + name)

    def _meaning(self, call: ast.Call) -> str:
        return _resolve(call.func, self._aliases).partition(f"{_MODULE}.")[2]


def mentions(node: ast.AST) -> set[str]:
    """Every name in it, and every attribute with a dot before it."""
    parts = list(ast.walk(node))
    names = {each.id for each in parts if isinstance(each, ast.Name)}
    return names | {f".{each.attr}" for each in parts if isinstance(each, ast.Attribute)}


def _statements(tree: ast.Module) -> Iterator[tuple[ast.stmt, Scope]]:
    pending: list[tuple[ast.stmt, Scope]] = [(node, ()) for node in reversed(tree.body)]
    while pending:  # not recursive: a long elif chain nests as deep as it is long
        node, scope = pending.pop()
        yield node, scope
        inner = (*scope, node) if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) else scope
        pending += [(child, inner) for block in reversed(blocks_of(node)) for child in reversed(block)]


def _prefix(scope: Iterable[ast.stmt]) -> str:
    return "".join(f"{getattr(owner, 'name', '')}." for owner in scope)


def _names_of(scope: Scope) -> set[str]:
    """What its innermost function is called by."""
    *outer, name = ["", *(getattr(owner, "name", "") for owner in scope)]
    if len(scope) > 1 and isinstance(scope[-2], ast.ClassDef):
        return {outer[-1]} if name.startswith("__") else {f".{name}"}
    return {name}


def _assigned_value(node: ast.stmt) -> ast.expr | None:
    """What an assignment or a loop gives a name to, if that may be a function."""
    value = node.value if isinstance(node, ast.Assign) else node.iter if isinstance(node, ast.For) else None
    is_result = isinstance(value, ast.Call) and _last_name(value.func) not in ("partial", "items", "values")
    return None if is_result else value


def _names_defined_by(node: ast.stmt, scope: Scope) -> set[str]:
    if isinstance(node, ast.Assign):
        return {name for target in node.targets for name in mentions(target)}
    return mentions(node.target) if isinstance(node, ast.For) else _names_of((*scope, node))


def _aliases(statements: Iterator[ast.stmt]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for node in statements:
        if isinstance(node, ast.Import):
            aliases.update(
                {each.asname: each.name for each in node.names if each.asname and each.name in ("triton", _MODULE)}
            )
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                if node.module == _MODULE and each.name == "*":
                    aliases.update({name: f"{_MODULE}.{name}" for name in (*TIMERS, REPORT)})
                elif node.module in ("triton", _MODULE):
                    aliases[each.asname or each.name] = f"{node.module}.{each.name}"
        elif isinstance(node, ast.Assign) and (meaning := _resolve(node.value, aliases)).startswith(_MODULE):
            aliases.update({target.id: meaning for target in node.targets if isinstance(target, ast.Name)})
    return aliases


def _resolve(node: ast.expr, aliases: dict[str, str]) -> str:
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.insert(0, node.attr)
        node = node.value
    # The name `triton` is taken on trust, since some libraries hand out their own import of it.
    head = aliases.get(node.id, "triton" if node.id == "triton" else "") if isinstance(node, ast.Name) else ""
    return ".".join([head, *parts]) if head else ""


def _last_name(node: ast.expr) -> str:
    node = node.value if isinstance(node, ast.Subscript) else node  # a launch: kernel[grid]
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _name_timers(sites: list[Site]) -> None:
    """History follows the name, so it must survive edits: the variable that takes the time, or else what is timed."""

    def variable(site: Site) -> str:
        targets = site.statement.targets if isinstance(site.statement, ast.Assign) else []
        return next((each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)), "")

    def callee(site: Site) -> str:
        timed = site.call.args[0] if site.call.args else site.call
        timed = timed.body if isinstance(timed, ast.Lambda) else timed
        return _last_name(timed.func if isinstance(timed, ast.Call) else timed)

    in_scope = collections.Counter(site.name for site in sites)
    variables = collections.Counter(site.name + variable(site) for site in sites)
    for site in sites:
        if in_scope[site.name] == 1:
            site.name += TIMERS[0]
        else:
            site.name += (
                (variable(site) if variables[site.name + variable(site)] == 1 else "") or callee(site) or TIMERS[0]
            )
