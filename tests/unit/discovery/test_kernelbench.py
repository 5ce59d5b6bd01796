import pytest

from rigs.kernelbench import PROBLEM, solution
from rigs.kernels import kernel
from rooflens.discovery.fingerprint import Fingerprints
from rooflens.discovery.outline import outline


def found(text):
    return [(each.id, each.kind, each.own_problem) for each in outline(text).kernels]


@pytest.mark.parametrize(
    ("text", "name", "own_problem"),
    [
        (PROBLEM, "Model", None),
        (solution(), "ModelNew", "no"),
        (PROBLEM + solution(), "ModelNew", "yes"),
        (PROBLEM + "ModelNew = Model\n", "ModelNew", "yes"),
        (solution(setup="from problem import Model, get_inputs"), "ModelNew", "yes"),
        (solution(setup="from problem import *"), "ModelNew", "maybe"),
        (solution(setup="from torch import *"), "ModelNew", "no"),
        (solution() + "def get_inputs(): pass\n", "ModelNew", "no"),
        ("if True:\n    class ModelNew: pass\n", "ModelNew", "no"),
        (solution("return (("), "ModelNew", "maybe"),
    ],
    ids=range(10),
)
def test_a_solution_or_a_lone_problem_is_found(text, name, own_problem):
    assert found(text) == [(name, "kernelbench", own_problem)]


@pytest.mark.parametrize(
    "text",
    [
        "class Model: pass\n",
        "from solution import ModelNew\n",
        "from problem import Model, get_inputs\n",
        'SOURCE = """\nclass ModelNew: pass\n"""\n',
        'SOURCE = """\nclass ModelNew: pass\n"""\nx = (\n',
        "def load(context):\n    class ModelNew: pass\n",
        "ModelNew = None\n",
    ],
    ids=range(7),
)
def test_code_that_only_mentions_them_has_no_kernel(text):
    assert found(text) == []


def test_decorated_kernels_come_first():
    assert [each[0] for each in found(PROBLEM + kernel("0", "return x"))] == ["k", "Model"]


def test_an_edit_to_the_inputs_changes_the_fingerprint_and_a_comment_does_not():
    def fingerprint(text):
        parsed = outline(text)
        return Fingerprints(text, parsed.tree, tuple(parsed.kernels)).of(parsed.kernels[0])

    assert fingerprint(PROBLEM) == fingerprint(f"# a comment\n{PROBLEM}\ndef unused(): pass\n")
    assert fingerprint(PROBLEM) != fingerprint(PROBLEM.replace("torch.rand(", "torch.randn("))
