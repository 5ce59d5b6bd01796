import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooflens.discovery.expressions.operands import read_operands
from rooflens.discovery.expressions.parsing import parse_expression, starting_expression
from rooflens.discovery.expressions.scalars import read_scalars
from rooflens.errors import CannotRun


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("A @ B.mT", ("A", "B")),
        ("F.conv2d(input, weight=w, stride=(2, 2)).relu()", ("input", "w")),
        ("torch.einsum('ij,jk->ik', A, B)", ("A", "B")),
        ("sum(t * x for t in (a, b)) / math.sqrt(len(x))", ("x", "a", "b")),
        ("(lambda t: t + y)((z := x * 2)) + z", ("y", "x")),
        ("x.to(float).masked_fill(mask, float('-inf'))", ("x", "mask")),
        ("F.linear(x, self.weight.t())", ("x", "self.weight")),
        ("return größe.sum()  # all of it", ("größe",)),
        ("y = x.abs()\r\n    .sum()".partition("= ")[2], ("x",)),
        ("torch.ones(3)", ()),
    ],
)
def test_the_tensors_are_the_free_names(text, names):
    assert parse_expression(text).names == names


def test_layout_and_spelling_do_not_count_but_values_do():
    spellings = [
        "F.softmax(x, dim=-1)",
        " torch.nn.functional.softmax( (x),dim = -1, )\n",
        "y = nn.functional.softmax(x, dim=-1)",
    ]
    assert {parse_expression(each).text for each in spellings} == {"F.softmax(x, dim=-1)"}
    assert parse_expression("x.mul(1.0)").text != parse_expression("x.mul(1)").text
    assert parse_expression("E @ F", ["E", "F"]).names == ("E", "F")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("torch.matmul(A, B", "never closed"),
        ("import os", "not one Python expression"),
        ("a; b", "not one Python expression"),
        ("helper(x)", "helper is called"),
        ("self.proj(x)", "self.proj is called"),
        ("(" * 300 + "x" + ")" * 300, "nested"),
        ("x" + "+x" * 4000, "nests too deeply"),
        ("x" * 20_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_expression(text, cause):
    with pytest.raises(CannotRun, match=cause):
        parse_expression(text)


@pytest.mark.parametrize(
    ("given", "shape", "dtype", "below"),
    [
        ("4K,1.5k", [4096, 1536], None, None),
        ("(2, 3,)", [2, 3], None, None),
        ("2x3×4:torch.bfloat16", [2, 3, 4], "bfloat16", None),
        ("()", [], None, None),
        ("[512]:long:50K", [512], "int64", 51200),
    ],
)
def test_shapes(given, shape, dtype, below):
    (operand,) = read_operands(["x"], {"x": given}, {})
    assert (operand.shape, operand.dtype, operand.below) == (shape, dtype, below)


@pytest.mark.parametrize(
    ("shapes", "dtypes", "cause"),
    [
        ({}, {}, "x has no shape"),
        ({"x": ""}, {}, "not a shape"),
        ({"x": "4,-1"}, {}, "not a shape"),
        ({"x": "4,,4"}, {}, "not a shape"),
        ({"x": "4,096"}, {}, "thousands"),
        ({"x": "1G,1G"}, {}, "limit"),
        ({"x": "4:flaot16"}, {}, "Did you mean float16"),
        ({"x": "4:half"}, {"x": "int64"}, "two dtypes"),
        ({"x": "4:half:9"}, {}, "for integers"),
        ({"x": "4"}, {"y": "half"}, "given for y"),
    ],
)
def test_a_bad_operand(shapes, dtypes, cause):
    with pytest.raises(CannotRun, match=cause):
        read_operands(["x"], shapes, dtypes)


@pytest.mark.parametrize(
    ("text", "scalars"),
    [
        ("torch.softmax(y, dim=dim)", ("dim",)),
        ("F.softmax(x * scale, d, dtype=t).topk(k)", ("d", "t", "k")),
        ("x.view(b, -1, self.heads).sum((d, 0))", ("b", "self.heads", "d")),
        ("nn.Linear(n, n)(torch.gather(x, d, i))", ("n", "d")),
        ("torch.sparse.sum(x) + torch.max(a, b) + x.bernoulli_(p=p) + nn.NLLLoss(w)(x, t)", ()),
    ],
)
def test_where_torch_takes_no_tensor_is_known(text, scalars):
    assert parse_expression(text).scalars == scalars


@pytest.mark.parametrize(
    ("given", "anywhere", "where_expected"),
    [
        *[(each, each, each) for each in ("-1", "0.5", "True", "None", "(0, -1)", "torch.bfloat16", "'tanh'")],
        ("1e-5", "1e-05", "1e-05"),
        ("fp16", "torch.float16", "torch.float16"),
        ("-inf", "float('-inf')", "float('-inf')"),
        ("4K:scalar", "4096", "4096"),
        ("2,3:scalar", "(2, 3)", "(2, 3)"),
        ("1", None, "1"),
        ("[0,1]", None, "(0, 1)"),
        ("768,", None, "(768,)"),
        ("0,-1", None, "(0, -1)"),
        ("()", None, None),
        ("1:int64", None, None),
    ],
)
def test_sizes_stay_a_shape_unless_only_a_value_fits(given, anywhere, where_expected):
    assert [read_scalars({"n": given}, names).get("n") for names in ([], ["n"])] == [anywhere, where_expected]


def test_a_value_is_never_code():
    with pytest.raises(CannotRun, match="is not a value"):
        read_scalars({"dim": "print(1)"}, ["dim"])


@given(st.text("xF.()[],:@*=lambd 4K'\n\0é", max_size=14), st.text("0419Kx,:()-. half", max_size=8))
def test_any_text_is_read_or_refused(text, shape):
    try:
        found = parse_expression(text)
        assert parse_expression(found.text) == found
        compile(found.as_lambda(read_scalars(dict.fromkeys(found.names, shape), found.names[:1])), "", "eval")
        assert all(size >= 0 for size in read_operands(["x"], {"x": shape}, {})[0].shape)
    except CannotRun as error:
        assert str(error).endswith((".", "?"))


@pytest.mark.parametrize(
    ("near", "expected"),
    [("k.mT", "q @ k.mT"), ("softmax", "F.softmax(q @ k.mT / 8, -1)"), ("/ 8", "F.softmax(q @ k.mT / 8, -1)"), ("out", "F.softmax(q @ k.mT / 8, -1) @ v")],
)  # fmt: skip
def test_the_expression_at_the_cursor(near, expected):
    line = "    out = F.softmax(q @ k.mT / 8, -1) @ v"
    assert starting_expression(ast.parse(f"def f():\n{line}"), 2, line.index(near) + 1) == expected
