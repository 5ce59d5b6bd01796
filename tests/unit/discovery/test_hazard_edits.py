"""The edits that answer a hazard leave a file that parses, however its decorator is written."""

import ast

import pytest

from rooflens.discovery.decorator.hazard_edits import Decorated
from rooflens.discovery.outline import outline
from rooflens.worker.protocol import Hazard

HAZARD = Hazard("values", "breaks on a row of zeros", "", reproduce="(x,) = args()\nx[0] = torch.nan\nreturn (x,)")
DECORATORS = [
    "@rooflens.benchmark(args=make)",
    '@rooflens.benchmark("µs", args=(lambda: make("é")), ref=(ref))  # why',
    "@rooflens.benchmark(\n    args=make,\n    ref=ref,  # trusted\n)",
    "@rooflens.benchmark(args=make, assume=[])",
    "@other\n@rooflens.benchmark(args=make, assume=('size',), **more)",
]


def edited(text, make):
    insertion = make(Decorated.find(text, ast.parse(text), outline(text).kernels[0]))
    lines = text.split("\n")
    line = lines[insertion.line - 1]
    lines[insertion.line - 1] = line[: insertion.column] + insertion.text + line[insertion.column :]
    return "\n".join(lines)


@pytest.fixture(params=DECORATORS)
def text(request):
    return f"import rooflens\n{request.param}\ndef k(x, /, *rest, n=1):\n    return x  # ü"


def test_assume(text):
    found = outline(edited(text, lambda each: each.assuming("layout")))
    (listed,) = [each.value for each in ast.walk(found.tree) if getattr(each, "arg", None) == "assume"]
    assert ast.literal_eval(listed)[-1] == "layout" and not found.problems


def test_a_case_can_be_added_twice(text):
    for _ in range(2):
        text = edited(text, lambda each: each.adding_case(HAZARD, {}))
    assert [each.function for each in outline(text).kernels] == ["k", "k_row_of_zeros_2", "k_row_of_zeros"]
    assert "return k(x, *rest, n=n)" in text and "    import torch\n" in text and "return x  # ü\n" in text


def test_a_mistaken_kind_is_underlined():
    (problem,) = outline("import rooflens\n@rooflens.benchmark(args=f, assume=['strides'])\ndef k(): pass").problems
    assert (problem.column, problem.end_column) == (36, 45) and "layout" in problem.message
