"""Reads the values of an expression's names that are not tensors: `-1`, `1e-5`, `True`, `(0, -1)`, `8:scalar`."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Collection, Mapping

from rooflens.config.sizes import parse_size
from rooflens.discovery.expressions.operands import dtype_named, size_words
from rooflens.discovery.syntax import dotted_name, parse
from rooflens.errors import CannotRun

MARK = ":scalar"

_KEYWORDS = re.compile(
    r"dims?|dim[0-2]|(start|end)_dim|axis|keepdims?|dtype|k|p|eps|training|is_causal|dropout_p|descending|largest|"
    r"diagonal|stride|padding|dilation|groups|kernel_size|normalized_shape|size|shape|num_\w+|chunks|ignore_index|"
    r"reduction|approximate|correction|unbiased|(in|out)_(features|channels)"
)
# These take nothing but values after their tensor.
_FUNCTIONS = re.compile(
    r"(log_)?softmax|sum|mean|prod|var|std|amax|amin|argmax|argmin|logsumexp|cumsum|cumprod|(un)?squeeze|transpose|"
    r"permute|view|reshape|expand|repeat|flatten|topk|sort|argsort|chunk|split|cat|stack|flip|roll|tri[lu]|dropout|"
    r"normalize|size|unbind|glu|one_hot|(max|avg)_pool\dd"
)
_SECOND_IS_VALUE = ("layer_norm", "rms_norm", "group_norm", "gather", "scatter", "scatter_add", "index_select")
_TAKES_TENSORS = re.compile(r"^(bernoulli|Parameter|Buffer)|Loss$")
_LIBRARIES = ("torch", "F", "nn", "math")
_WORDS = {"true": "True", "false": "False", "none": "None", "inf": "float('inf')", "-inf": "float('-inf')"}


def scalar_names(body: ast.expr) -> set[str]:
    """The names that stand somewhere that torch takes a value and no tensor, as in `dim=dim`."""
    places: list[ast.expr] = []
    for call in (node for node in ast.walk(body) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and not _TAKES_TENSORS.search(call.func.attr):
            places += [each.value for each in call.keywords if _KEYWORDS.fullmatch(each.arg or "")]
            owner = "" if isinstance(call.func.value, ast.Call) else dotted_name(call.func.value)
            name, is_constructor = call.func.attr, owner in ("nn", "torch.nn")
            rest = call.args[1:] if owner.partition(".")[0] in _LIBRARIES and not is_constructor else call.args
            if is_constructor or _FUNCTIONS.fullmatch(name):
                places += rest
            elif name in _SECOND_IS_VALUE:
                places += rest[:1]
    items = (item for each in places for item in (each.elts if isinstance(each, ast.Tuple | ast.List) else [each]))
    return {each.id for each in items if isinstance(each, ast.Name)}


def read_scalars(given: Mapping[str, str], expected: Collection[str]) -> dict[str, str]:
    """Picks the values out of `given`, as source text. Sizes are a shape, unless the name is `expected` or marked."""
    found = {}
    for name, text in given.items():
        text = text.strip()
        bare = text.removesuffix(MARK).strip()
        sizes = [parse_size(word) for word in size_words(bare)]
        if bare != text or (name in expected and sizes and ":" not in text):
            value = _as_sizes(bare, sizes) if sizes and None not in sizes else _as_value(bare)
            if value is None:
                raise CannotRun(
                    f"{name}={bare[:60]} is not a value. Write one such as -1, 1e-5, True, None, (0, 1) or float16."
                )
            found[name] = value
        elif None in sizes and not re.match(r"[^(\[]*,", text) and (value := _as_value(text)):  # `4,-1` is a bad shape
            found[name] = value
    return found


def _as_sizes(text: str, sizes: list[int | None]) -> str:
    return repr(tuple(sizes) if len(sizes) > 1 or "," in text or text[0] in "([" else sizes[0])


def _as_value(text: str) -> str | None:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with contextlib.suppress(CannotRun):
        return f"torch.{dtype_named(text)}"
    match getattr(parse(text), "body", None):
        case [ast.Expr(value=ast.Tuple(elts=items) | ast.List(elts=items))] if all(map(_is_number, items)):
            return ast.unparse(ast.Tuple(items))
        case [ast.Expr(value=ast.Constant(value=str()) as value)]:
            return ast.unparse(value)
        case [ast.Expr(value=value)] if _is_number(value):
            return ast.unparse(value)
    return None


def _is_number(node: ast.expr) -> bool:
    number = node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) else node
    return isinstance(number, ast.Constant) and type(number.value) in (int, float)
