"""What a function's code shows about its arguments: which are sizes or flags, and how many dimensions tensors have."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from rooflens.discovery.decorator.scaffold.callees import Callee, FileDefinitions
from rooflens.discovery.syntax import dotted_name

MOST_DEFINITIONS = 20  # that are read besides the callee
MOST_DIMENSIONS = 7
MOST_FEATURES = 1 << 17

_SIZED = re.compile(r"range|arange|zeros|ones|empty|randn?|eye|view|reshape|expand|repeat|Linear|Embedding|\w*Norm\w*")
_ALONG = re.compile(
    r"(log_)?softmax|sum|mean|a?max|a?min|argm..|var|std|prod|cum\w+|logsumexp|(un)?squeeze|size|cat|stack|transpose"
    r"|gather|scatter\w*|index_\w+|select|narrow|flatten|unbind|sort|flip|glu"
)
_LAYER = re.compile(r"Linear|Conv(Transpose)?\dd|\w*Norm(\dd)?|MultiheadAttention|RNN|LSTM|GRU")
_FEATURES = re.compile(r"dim|d_model|n_embd|(hidden|embed)_(size|dim)|(in_|num_)?(features|channels)")
_AXIS_METHODS = ("size", "stride", "transpose", "permute")


class NameUsage:
    """Goes by names, through the callee and then the definitions in its file that it names."""

    def __init__(self, callee: Callee, definitions: FileDefinitions) -> None:
        self.callee = callee
        self.called = {callee.function.name}  # and the last part of each name that is called or subclassed
        self._parents: dict[ast.AST, ast.AST] = {}
        self._mentions: defaultdict[str, list[ast.expr]] = defaultdict(list)
        scope: list[ast.AST] = [callee.function, *(definitions.ancestry(callee.owner) if callee.owner else ())]
        for definition in scope:
            for node in ast.walk(definition):
                self._add(node)
                named = definitions.by_name.get(node.id) if isinstance(node, ast.Name) else None
                if named and named not in scope and len(scope) <= MOST_DEFINITIONS:
                    scope.append(named)
        self._own = set(ast.walk(callee.function))
        self._constructed = [call for each in scope if isinstance(each, ast.ClassDef) for call in _calls_in(each)]
        self._defaults = _default_sizes(callee.owner, definitions) if callee.owner else {}

    def calls(self, pattern: str) -> re.Match[str] | None:
        return next(filter(None, (re.search(pattern, name) for name in sorted(self.called))), None)

    def passed_to(self, name: str) -> set[str]:
        """The functions that take it as an argument. A module that is held in an attribute goes by its class."""
        calls = [parent for _, parent in self._uses(name) if isinstance(parent, ast.Call)]
        return {self._function_of(call) for call in calls if dotted_name(call) != name}

    def is_first_argument(self, name: str, pattern: str) -> bool:
        calls = ((node, parent) for node, parent in self._uses(name) if isinstance(parent, ast.Call))
        return any(call.args[:1] == [node] and re.search(pattern, self._function_of(call)) for node, call in calls)

    def attributes(self, name: str) -> list[str]:
        return list(dict.fromkeys(parent.attr for _, parent in self._uses(name) if isinstance(parent, ast.Attribute)))

    def is_axis(self, name: str) -> bool:
        for node, parent in self._uses(name):
            if isinstance(parent, ast.keyword) and parent.arg in ("dim", "axis", "dims"):
                call = self._parents[parent]
                if isinstance(call, ast.Call) and not self._function_of(call)[:1].isupper():
                    return True
            if isinstance(parent, ast.Subscript) and _last_name(parent.value) == "shape" and parent.slice is node:
                return True
        return False

    def may_be_axis(self, name: str) -> bool:
        return any(map(_ALONG.fullmatch, self.passed_to(name)))

    def is_size(self, name: str) -> bool:
        return not self.attributes(name) and any(
            isinstance(parent, ast.Call) and node is not parent.func and _SIZED.fullmatch(_last_name(parent))
            for node, parent in self._uses(name)
        )

    def is_flag(self, name: str) -> bool:
        return any(
            (isinstance(parent, ast.If | ast.IfExp) and parent.test is node)
            or (isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not))
            for node, parent in self._uses(name)
        )

    def is_called(self, name: str) -> bool:
        """Itself, or as the attribute that keeps it. `self.dropout = nn.Dropout(dropout)` is another thing."""
        calls = [node for node, parent in self._uses(name) if isinstance(parent, ast.Call) and parent.func is node]
        return any(isinstance(node, ast.Name) or not self._built_as(name) for node in calls)

    def is_sequence(self, name: str) -> bool:
        is_iterated = any(getattr(parent, "iter", None) is node for node, parent in self._uses(name))
        return not self.attributes(name) and (is_iterated or self.is_first_argument(name, "^(cat|concat|stack)$"))

    def fixed_features(self, name: str) -> int | None:
        """The size of a module's input, where a literal or a default sets it: that of the layer that takes it."""
        calls = (parent for node, parent in self._uses(name) if isinstance(parent, ast.Call) and node in self._own)
        taking = filter(None, (self._built_as(_last_name(call)) for call in calls))
        layers = [each for each in (*taking, *self._constructed) if _LAYER.fullmatch(_last_name(each)) and each.args]
        if layers:
            first = layers[0].args[_last_name(layers[0]) == "GroupNorm" and len(layers[0].args) > 1]
            if isinstance(first, ast.Constant | ast.Name | ast.Attribute):
                return _integer(first, MOST_FEATURES) or self._defaults.get(_last_name(first))
        return next((size for each, size in self._defaults.items() if _FEATURES.fullmatch(each)), None)

    def index_bounds(self) -> list[int]:
        """The sizes of embeddings and of sets of classes, where a literal or a default sets them."""
        tables = (call.args[0] for call in self._constructed if _last_name(call) == "Embedding" and call.args)
        sizes = [_integer(each, MOST_FEATURES) or self._defaults.get(_last_name(each)) for each in tables]
        return [*filter(None, sizes), *(size for name, size in self._defaults.items() if name.endswith("classes"))]

    def is_matrix(self, name: str) -> bool:
        is_multiplied = any(isinstance(getattr(parent, "op", None), ast.MatMult) for _, parent in self._uses(name))
        products = {"linear", "matmul", "mm", "addmm", "embedding", "einsum"}
        return is_multiplied or bool(self.passed_to(name) & products or {"T", "t", "mT"} & set(self.attributes(name)))

    def compared_text(self, name: str) -> str | None:
        """The first string that it is compared with, or that a table which it indexes has as a key."""
        for node, parent in self._uses(name):
            is_key = isinstance(parent, ast.Subscript) and parent.slice is node and isinstance(parent.value, ast.Dict)
            for part in ast.walk(parent) if is_key or isinstance(parent, ast.Compare) else ():
                if isinstance(part, ast.Constant) and isinstance(part.value, str):
                    return part.value
        return None

    def rank(self, name: str) -> int | None:
        """As an unpacked shape or a check gives it, or else the least that its axes need, if that is over two."""
        least = 0
        for node, parent in self._uses(name):
            if node in self._own and isinstance(parent, ast.Subscript) and isinstance(parent.slice, ast.Tuple):
                least = max(least, sum(ast.unparse(each) not in ("None", "...") for each in parent.slice.elts))
            if not isinstance(parent, ast.Attribute):
                continue
            above = self._parents[parent]
            is_call = isinstance(above, ast.Call) and above.func is parent
            if exact := _stated_rank(parent.attr, self._parents[above] if is_call else above):
                return exact
            axes: list[ast.expr] = []
            if isinstance(above, ast.Call) and is_call and parent.attr in _AXIS_METHODS:
                axes = above.args
            elif isinstance(above, ast.Subscript) and parent.attr == "shape":
                axes = [above.slice]
            if node in self._own:
                least = max([least, *(axis + 1 for axis in map(_integer, axes) if axis is not None)])
        return least if least > 2 else None

    def _add(self, node: ast.AST) -> None:
        self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        if isinstance(node, ast.Name):
            self._mentions[node.id].append(node)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name | ast.Attribute):
            if re.fullmatch(r"self|(self\.)?(config|cfg|args|params)", dotted_name(node.value)):
                self._mentions[node.attr].append(node)
        elif isinstance(node, ast.Call):
            self.called.add(_last_name(node))
        elif isinstance(node, ast.ClassDef):
            self.called.update(map(_last_name, node.bases))

    def _uses(self, name: str) -> Iterator[tuple[ast.expr, ast.AST]]:
        return ((node, self._parents[node]) for node in self._mentions.get(name, ()))

    def _function_of(self, call: ast.Call) -> str:
        return _last_name(self._built_as(_last_name(call)) or call)

    def _built_as(self, attribute: str) -> ast.Call | None:
        for node, parent in self._uses(attribute):
            is_set = isinstance(node, ast.Attribute) and node in getattr(parent, "targets", ())
            if is_set and isinstance(value := getattr(parent, "value", None), ast.Call):
                return value
        return None


def _stated_rank(attribute: str, user: ast.AST) -> int | None:
    if attribute in ("shape", "size") and isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Tuple):
        parts = user.targets[0].elts
        return None if any(isinstance(each, ast.Starred) for each in parts) else len(parts)
    if attribute in ("ndim", "dim") and isinstance(user, ast.Compare) and isinstance(user.ops[0], ast.Eq | ast.NotEq):
        return _integer(user.comparators[0])
    return None


def _calls_in(owner: ast.ClassDef) -> list[ast.Call]:
    calls = (node for node in ast.walk(owner) if isinstance(node, ast.Call))
    return sorted(calls, key=lambda call: (call.lineno, call.col_offset))


def _default_sizes(owner: ast.ClassDef, definitions: FileDefinitions) -> dict[str, int]:
    """Of the constructor's parameters, of the fields of a configuration that it takes, and of the file's constants."""
    defaults: dict[str, ast.expr | None] = {}
    for method in definitions.methods(owner, "__init__")[:1]:
        given = method.args
        defaults |= zip((each.arg for each in reversed(given.posonlyargs + given.args)), reversed(given.defaults))
        defaults |= zip((each.arg for each in given.kwonlyargs), given.kw_defaults)
    for parameter in definitions.constructor(owner):
        if parameter.annotation and (config := definitions.class_named(dotted_name(parameter.annotation))):
            defaults |= {name: field.value for name, field in definitions.fields(config).items()}
    every = {**definitions.constants, **defaults}
    values = {name: value and definitions.constants.get(dotted_name(value), value) for name, value in every.items()}
    return {name: size for name, value in values.items() if value and (size := _integer(value, MOST_FEATURES))}


def _integer(node: ast.expr, most: int = MOST_DIMENSIONS) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int and node.value <= most else None


def _last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else dotted_name(node)
