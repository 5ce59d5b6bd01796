"""Source text for a first value of each parameter, chosen by its annotation, then its name, then its use."""

from __future__ import annotations

import ast
import re

from rooflens.discovery.decorator.scaffold.callees import FileDefinitions, Parameter
from rooflens.discovery.decorator.scaffold.tensors import DEVICE, HEAD_SIZE, HEADS, ExampleTensors
from rooflens.discovery.decorator.scaffold.usage import NameUsage
from rooflens.discovery.syntax import dotted_name, parse

MOST_NESTED = 3  # objects within objects

# By type, then by a pattern of the name in lower case. The first match stands.
_USUAL = {
    "bool": {r"(is|use|has|with|return|need|do|apply|enable|allow)_\w+|causal|training|inplace|keepdims?": "False"},
    "float": {
        r"(\w+_)?(eps|epsilon|tol)": "1e-5",
        r"p|\w*drop(out)?(_p|_prob|_rate|_ratio)?|ratio|momentum|(\w+_)?(smoothing|decay|slope)|lr": "0.1",
        r"beta[12]|top_p": "0.9",
        r"(\w+_)?(theta|base)": "10000.0",
        r"(\w+_)?(scale|scaling|factor|temperature|tau|alpha|threshold|margin|(soft)?cap)|(min|max)_val(ue)?": "1.0",
    },
    "int": {
        r"(start_)?dim0?|start(_pos)?|offset|layer_(idx|id)|diagonal": "0",
        r"dim1|stride|padding|dilation|groups|step": "1",
        r"axis|end_dim": "-1",
        r"ignore_index": "-100",
        r"(n|num)_?(\w+_)?heads?|heads": str(HEADS),
        r"(head_(dim|size)|d_head|dim_head)": str(HEAD_SIZE),
        r"kernel_size": "3",
        r"(n|num)_?(\w+_)?(layers?|blocks)|depth|chunks|n_rep|repeats|expansion|(mlp|expand)_ratio|\w+_per_tok": "2",
        r"(top_?)?k|(n|num)_(groups|experts)|rank": "8",
        r"(block|tile|chunk|window|group)(_size|_[mnk])?": "128",
    },
    "str": {"reduction": '"mean"', "approximate": '"tanh"', r"(hidden_)?act\w*": '"relu"'},
}
_SIZE = re.compile(
    r"[mn]|(n|num|d|dim|max)_\w+|\w+_(dim|size|features|channels|planes|len|length)|\w*planes|dim|size|channels|"
    r"features|width|height|hidden|batch|seqlen|length"
)
_SHAPE = re.compile(r"(\w+_)?(shape|sizes|dims|axes)")
_SETTINGS = re.compile(r"config|cfg|args|params|opts?|hparams")
_SEQUENCES = ("tuple", "list", "sequence", "iterable")
_BY_TYPE = {
    "dtype": "torch.float32",
    "device": DEVICE,
    "callable": "torch.relu",
    "module": "torch.nn.Identity()",
    "dict": "{}",
    "mapping": "{}",
    "generator": "None",
    "none": "None",
}


class ExampleValues:
    def __init__(self, usage: NameUsage, definitions: FileDefinitions) -> None:
        self._usage = usage
        self._definitions = definitions
        self._tensors = ExampleTensors(usage)
        self._depth = 0  # of constructors; they take sizes where a call takes tensors

    def argument(self, parameter: Parameter) -> str:
        name = re.sub(r"_[01]$", "", parameter.name) if parameter.kind == "positional" else parameter.name
        if name != parameter.name and _SHAPE.fullmatch(name):  # one of `*shape`
            return parameter.name[-1] if name.endswith(("dims", "axes")) else str(self._tensors.features)
        if name != parameter.name and not parameter.annotation:
            return self._integer(name) if self._depth else self._tensors.named(name)
        return self._annotated(name, parameter.annotation) or self._unannotated(name)

    def instance(self, owner: ast.ClassDef) -> str:
        self._depth += 1
        parameters = self._definitions.constructor(owner)
        values = [("" if each.kind == "positional" else f"{each.name}=") + self.argument(each) for each in parameters]
        self._depth -= 1
        return f"{owner.name}({', '.join(values)})"

    def _annotated(self, name: str, annotation: ast.expr | None) -> str | None:
        match annotation:
            case ast.Constant(value=None):
                return "None"
            case ast.Constant(value=str(text)):
                statement = next(iter(getattr(parse(text), "body", ())), None)
                return self._annotated(name, statement.value) if isinstance(statement, ast.Expr) else None
            case ast.BinOp(left=left, right=right):
                return self._one_of(name, [left, right])
            case ast.Subscript(value=generic, slice=inner):
                kind = dotted_name(generic).rpartition(".")[2]
                return self._generic(name, kind, inner.elts if isinstance(inner, ast.Tuple) else [inner])
            case ast.Name() | ast.Attribute():
                return self._of_type(name, dotted_name(annotation).rpartition(".")[2])
        return None

    def _one_of(self, name: str, options: list[ast.expr]) -> str | None:
        """None where it is allowed, since it always fits the other arguments. The first argument is the input."""
        values = [self._annotated(name, each) for each in options]
        is_input = not self._depth and name == self._usage.callee.parameters[0].name
        if "None" in values and not is_input:
            return "None"
        return next((each for each in values if each not in (None, "None")), None)

    def _generic(self, name: str, kind: str, items: list[ast.expr]) -> str | None:
        if kind in ("Optional", "Union"):
            return self._one_of(name, [*items, ast.Constant(None)] if kind == "Optional" else items)
        if not items or kind.lower() in _BY_TYPE:
            return self._of_type(name, kind)
        if kind == "Literal":
            return ast.unparse(items[0])
        if kind.lower() in _SEQUENCES:
            is_fixed = kind.lower() == "tuple" and ast.unparse(items[-1]) != "..."
            return self._sequence(name, kind, items if is_fixed else items[:1], is_fixed)
        if len(items) == 2 and isinstance(items[1], ast.Constant) and dotted_name(items[0]).endswith("Tensor"):
            axes = str(items[1].value)  # jaxtyping's, as in Float[Tensor, "batch dim"]
            return self._tensors.named(name, kind, None if re.search(r"[*.]", axes) else len(axes.split()))
        return self._annotated(name, items[0]) if kind in ("Annotated", "Final") else None

    def _sequence(self, name: str, kind: str, items: list[ast.expr], is_fixed: bool) -> str:
        if all(dotted_name(each) == "int" for each in items):
            values = list(map(str, self._integers(name, len(items) if is_fixed else None)))
        else:
            values = [self.argument(Parameter(name, each)) for each in (items if is_fixed else items * 2)]
        return (
            f"[{', '.join(values)}]" if kind.lower() == "list" else f"({', '.join(values)}{',' * (len(values) == 1)})"
        )

    def _integers(self, name: str, count: int | None) -> list[int]:
        if name.endswith(("dims", "axes", "dim", "axis")) and not self._depth:
            is_order = "permute" in self._usage.passed_to(name)
            return list(range(-1, -1 - (count or (len(self._tensors.shape()) if is_order else 1)), -1))
        if usual := _usual("int", name):
            return [int(usual)] * (count or 2)
        return self._tensors.shape(count or (1 if name == "normalized_shape" else None))

    def _of_type(self, name: str, kind: str) -> str | None:
        if owner := self._definitions.class_named(kind):
            return self._object(owner)
        if kind.endswith("Tensor") or kind == "Parameter":
            return self._tensors.named(name, kind.removesuffix("Tensor").removesuffix("Parameter"))
        match kind.lower():
            case "int" | "constexpr" | "symint":
                return self._integer(name)
            case "float" | "number":
                return _usual("float", name) or "1.0"
            case "bool":
                return "False"
            case "str":
                return DEVICE if name == "device" else self._text(name) or '""'
            case "size" | "tuple" | "list" if kind == "Size" or _SHAPE.fullmatch(name):
                return str(tuple(self._integers(name, None)))
        return _BY_TYPE.get(kind.lower())

    def _object(self, owner: ast.ClassDef) -> str:
        if any(base.endswith("Enum") for base in self._definitions.base_names(owner)):
            return f"next(iter({owner.name}))"
        return self.instance(owner) if self._depth < MOST_NESTED else "None"

    def _integer(self, name: str) -> str:
        usage, word = self._usage, name.lower()
        if word == "dim" or usage.is_axis(name):
            is_size = usage.is_size(name) or (self._depth and not usage.may_be_axis(name))
            if usage.is_axis(name) or not is_size:
                return _usual("int", name) if word in ("dim0", "dim1") else "-1"
            return str(self._tensors.features)
        if word == "n_rows" or word.startswith("batch"):
            return str(self._tensors.rows)
        is_length = not self._depth and re.fullmatch(r"seq_?len\w*", word)
        return _usual("int", name) or str(self._tensors.length if is_length else self._tensors.features)

    def _text(self, name: str) -> str:
        compared = self._usage.compared_text(name)
        return _usual("str", name) if compared is None else repr(compared)

    def _unannotated(self, name: str) -> str:
        usage, word = self._usage, name.lower()
        if word.endswith(("dtype", "device")):
            return _BY_TYPE["dtype" if word.endswith("dtype") else "device"]
        if _SETTINGS.fullmatch(word) and (attributes := usage.attributes(name)) and self._depth < MOST_NESTED:
            self._depth += 1
            fields = ", ".join(f"{each}={self._unannotated(each)}" for each in attributes)
            self._depth -= 1
            return f"SimpleNamespace({fields})"
        if _SHAPE.fullmatch(word):
            return str(tuple(self._integers(name, None)))
        if usage.is_sequence(name) and not self._tensors.is_known(name):
            item = str(self._tensors.features) if self._depth else self._tensors.named(name)
            return f"[{item}, {item}]"
        if usage.is_called(name):
            return "torch.nn.Identity()" if self._depth else _BY_TYPE["callable"]
        return self._scalar(name) or (self._integer(name) if self._is_count(name) else self._tensors.named(name))

    def _scalar(self, name: str) -> str | None:
        usage, word = self._usage, name.lower()
        names = [each.name.lower() for each in usage.callee.parameters]
        is_input = not self._depth and names[:1] == [word] and len(word) == 1 and not usage.is_size(name)
        if is_input or usage.attributes(name) or (word == "k" and {"q", "v"} & set(names)):
            return self._text(name) or None
        if word == "p" and usage.calls("norm|cdist") and not usage.calls("(?i)dropout"):
            return "2.0"
        is_flag = usage.is_flag(name) or (self._depth and word.endswith("bias"))
        if usage.is_axis(name) or _usual("int", name) or _SIZE.fullmatch(word):
            return _usual("bool", name) or self._integer(name)
        return _usual("bool", name) or _usual("float", name) or ("False" if is_flag else self._text(name) or None)

    def _is_count(self, name: str) -> bool:
        """A constructor seldom takes a tensor."""
        is_kept = self._usage.passed_to(name) & {"Parameter", "register_buffer"}
        is_tensor = is_kept or self._tensors.is_known(name) or self._usage.attributes(name)
        return not is_tensor and (bool(self._depth) or self._usage.is_size(name))


def _usual(kind: str, name: str) -> str:
    return next((value for pattern, value in _USUAL[kind].items() if re.fullmatch(pattern, name.lower())), "")
