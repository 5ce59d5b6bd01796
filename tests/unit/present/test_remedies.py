"""No advice that reaches an editor names a flag of the command line."""

import ast
import json
import re

import pytest

from rigs.paths import CHECKOUT
from rooflens.present.editor.remedies import for_editor

SOURCE = CHECKOUT / "daemon/rooflens"
NOT_FOR_EDITORS = ("cli/", "present/terminal/bench", "present/tally", "present/editor/remedies", "service/doctor")
FLAG = r"(?<![\w-])(?:--[a-z][a-z-]*|-s(?= ))"
OTHERS_FLAGS = ("--cuda-graph-trace", "--set", "--print-units", "--output-format", "--pmc")
# These answer a flag or an argument that only a terminal or a program can have given.
ANSWERS = re.compile(
    r"--(against|compare|run|smem|extra|block|sweep|duration|calls|hardware) (and|a file|goes|X is|cannot|is for|has no)|Give --hardware|"
    r"choose another --tool|Give the launch's|as in --(arch|chip)|Check --cwd|(--sweep X=X|--ref)$"
)


def messages(folder=""):
    for path in (SOURCE / folder).rglob("*.py"):
        if not str(path.relative_to(SOURCE)).startswith(NOT_FOR_EDITORS):
            tree = ast.parse(path.read_text())
            inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # docstrings
            inner |= {id(each) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for each in node.values}
            for node in ast.walk(tree):
                if isinstance(node, ast.JoinedStr):
                    yield "".join(each.value if isinstance(each, ast.Constant) else "X" for each in node.values)
                elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in inner:
                    yield node.value


def test_every_message_that_names_a_flag_is_reworded():
    manifest = json.loads((CHECKOUT / "vscode-extension/package.json").read_text())
    titles = tuple(each["title"].rstrip("…") for each in manifest["contributes"]["commands"])
    flagged = [
        each for each in messages() if re.search(r"[a-z] [a-z]+ [a-z]", each) and re.search(f"{FLAG}|`roofl", each)
    ]
    left = []
    for message in flagged:
        for has_palette in (True, False):
            reworded = for_editor(message, has_palette)
            assert all(named.startswith(titles) for named in reworded.split("Rooflens: ")[1:])
            flags = set(re.findall(FLAG, re.sub(r"`(?!--)[^`]*`", "", reworded)))
            if flags - set(OTHERS_FLAGS) and not ANSWERS.search(reworded):
                left.append(reworded)
    assert len(flagged) > 50 and not left, "\n".join(left)


def test_the_page_names_no_flag():
    """Its own text is not reworded, since `rooflens report` writes it too."""
    assert not [each for each in messages("present/page") if re.search(rf" {FLAG} ", each)]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Ask for a smaller size, such as --sweep M=512 --sweep N=64, or run it on a GPU.",
            "Ask for a smaller size, such as M=512 N=64 with Rooflens: Benchmark with Other Sizes, or run it on a GPU.",
        ),
        (
            "name it with --ref cublas. It differs.",
            "name cublas with Rooflens: Benchmark with Another Reference. It differs.",
        ),
        ("SystemExit: error: the following arguments are required: --device {0}", None),
    ],
)
def test_the_values_are_kept_and_a_message_of_the_users_code_is_left_alone(message, expected):
    assert for_editor(message, has_palette=True) == (expected or message)
