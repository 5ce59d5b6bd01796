"""What a new benchmark would call, and the parameters that it has to fill."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rooflens.discovery.syntax import dotted_name
from rooflens.worker.common.syntax import first_line, nested_statements, own_expressions

# A GPU function needs a grid, so its launcher is the one to benchmark. The rest are not called as written.
_UNCALLABLE = {"jit", "kernel", "overload", "property", "cached_property", "setter", "abstractmethod"}
_AUTOGRAD_BASE = re.compile(r"(^|\.)(Inplace)?Function$")
# The required parameters of the torch.nn classes that are often subclassed.
_TORCH_CONSTRUCTORS = {
    "Linear": "in_features out_features",
    "(Layer|RMS)Norm": "normalized_shape",
    r"(Batch|Instance)Norm\dd": "num_features",
    "GroupNorm": "num_groups num_channels",
    "Embedding(Bag)?": "num_embeddings embedding_dim",
    r"Conv(Transpose)?\dd": "in_channels out_channels kernel_size",
    r"(Max|Avg)Pool\dd": "kernel_size",
    "MultiheadAttention": "embed_dim num_heads",
    "Transformer(En|De)coderLayer": "d_model nhead",
    "(RNN|LSTM|GRU)(Cell)?": "input_size hidden_size",
}


class Parameter(NamedTuple):
    name: str
    annotation: ast.expr | None = None
    kind: Literal["positional", "either", "keyword"] = "either"


@dataclass
class Callee:
    function: ast.FunctionDef
    parameters: list[Parameter]  # those with no default
    owner: ast.ClassDef | None = None
    binding: Literal["static", "instance", "autograd"] = "static"
    is_module: bool = False


class FileDefinitions:
    """A file's top-level functions, classes and constants."""

    def __init__(self, tree: ast.Module) -> None:
        self.by_name = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assignments = (node for node in tree.body if isinstance(node, ast.Assign))
        self.constants = {each.id: n.value for n in assignments for each in n.targets if isinstance(each, ast.Name)}

    def class_named(self, name: str) -> ast.ClassDef | None:
        found = self.by_name.get(name)
        return found if isinstance(found, ast.ClassDef) else None

    def ancestry(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """The class, then its bases in this file."""
        found = [owner]
        for each in found:
            bases = (self.class_named(dotted_name(base)) for base in each.bases)
            found += [base for base in bases if base and base not in found]
        return found

    def base_names(self, owner: ast.ClassDef) -> list[str]:
        return [dotted_name(base) for each in self.ancestry(owner) for base in each.bases]

    def methods(self, owner: ast.ClassDef, name: str) -> list[ast.FunctionDef]:
        """The one that is called comes first."""
        bodies = (node for each in self.ancestry(owner) for node in reversed(each.body))
        return [node for node in bodies if isinstance(node, ast.FunctionDef) and node.name == name]

    def constructor(self, owner: ast.ClassDef) -> list[Parameter]:
        for method in self.methods(owner, "__init__"):
            parameters = _required(method.args, skipped=1)
            if parameters or not method.args.vararg:  # otherwise it passes its arguments on to a base
                return parameters
        bases = [name.rpartition(".")[2] for name in self.base_names(owner)]
        if "dataclass" in _decorators(owner) or "NamedTuple" in bases:
            return [Parameter(name, field.annotation) for name, field in self.fields(owner).items() if not field.value]
        known = (names for base in bases for kind, names in _TORCH_CONSTRUCTORS.items() if re.fullmatch(kind, base))
        return [Parameter(name) for name in next(known, "").split()]

    def fields(self, owner: ast.ClassDef) -> dict[str, ast.AnnAssign]:
        bodies = (node for each in reversed(self.ancestry(owner)) for node in each.body)
        return {dotted_name(node.target): node for node in bodies if isinstance(node, ast.AnnAssign)}


def callee_at(tree: ast.Module, definitions: FileDefinitions, line: int) -> Callee | None:
    found = _covering(tree.body, line)
    if isinstance(found, ast.ClassDef):
        return _method_at(found, definitions, line)
    if isinstance(found, ast.FunctionDef) and _is_callable(found):
        return Callee(found, _to_fill(found.args, skipped=0))
    return None


def _method_at(owner: ast.ClassDef, definitions: FileDefinitions, line: int) -> Callee | None:
    """Outside its other methods, a class stands for its `forward`."""
    method, forward = _covering(owner.body, line), next(iter(definitions.methods(owner, "forward")), None)
    bases = definitions.base_names(owner)
    is_autograd = any(map(_AUTOGRAD_BASE.search, bases))
    if not isinstance(method, ast.FunctionDef) or method.name == "__init__" or is_autograd:
        method = forward
    if method is None or not _is_callable(method):
        return None
    if is_autograd:
        takes_context = not definitions.methods(owner, "setup_context")
        return Callee(method, _to_fill(method.args, skipped=takes_context), owner, "autograd")
    if kinds := _decorators(method) & {"staticmethod", "classmethod"}:
        return Callee(method, _to_fill(method.args, skipped="classmethod" in kinds), owner)
    parameters = _to_fill(method.args, skipped=1)
    if not (parameters or method is forward) or (method.name.startswith("__") and method.name != "__call__"):
        return None
    is_module = any(re.search(r"Module$|(^|\.)nn\.", base) for base in bases) or bool(
        forward and any(base not in definitions.by_name and base not in ("object", "ABC", "abc.ABC") for base in bases)
    )
    return Callee(method, parameters, owner, "instance", is_module)


def _covering(body: list[ast.stmt], line: int) -> ast.stmt | None:
    return next((node for node in body if first_line(node) <= line <= (node.end_lineno or 0)), None)


def _decorators(node: ast.FunctionDef | ast.ClassDef) -> set[str]:
    return {dotted_name(each).rpartition(".")[2] for each in node.decorator_list}


def _is_callable(function: ast.FunctionDef) -> bool:
    """A generator's call does none of its work."""
    own = (each for statement in nested_statements(function.body) for each in own_expressions(statement))
    is_generator = any(isinstance(part, ast.Yield | ast.YieldFrom) for each in own for part in ast.walk(each))
    return not (is_generator or _decorators(function) & _UNCALLABLE)


def _to_fill(given: ast.arguments, skipped: int) -> list[Parameter]:
    """`*args` gets two values where it is the only positional parameter."""
    parameters, rest = _required(given, skipped), given.vararg
    if rest and len(given.posonlyargs + given.args) <= skipped:
        return [Parameter(f"{rest.arg}_{n}", rest.annotation, "positional") for n in range(2)] + parameters
    return parameters


def _required(given: ast.arguments, skipped: int) -> list[Parameter]:
    positional = [Parameter(each.arg, each.annotation, "positional") for each in given.posonlyargs]
    positional += [Parameter(each.arg, each.annotation) for each in given.args]
    keywords = [each for each, default in zip(given.kwonlyargs, given.kw_defaults) if default is None]
    required = positional[skipped : len(positional) - len(given.defaults)]
    return required + [Parameter(each.arg, each.annotation, "keyword") for each in keywords]
