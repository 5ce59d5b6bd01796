"""The same request gets the same document from the command line, the language server and the Python API."""

import json

import pytest

import rooflens
from rigs.kernelbench import PROBLEM, WRONG, solution
from rigs.kernels import QUICK, kernel, source
from rigs.targets import write_targets
from rigs.versions import write
from rooflens.targets.target import Target

FILES = {
    "right.py": kernel("randn(64)", "return x + x", "return 2 * x"),
    "wrong.py": kernel("randn(64)", "return x + 1", "return 2 * x"),
    "raises.py": kernel("randn(64)", "return x @ x[:3]"),
    "broken.py": kernel("randn(64)", "return x") + "x = (",
    "swept.py": source(f"@rooflens.benchmark(args=lambda n=4: (randn(n),), {QUICK})\ndef k(x): return x + x"),
    "undefined.py": source("if False:\n    @rooflens.benchmark(args=tuple)\n    def k(): pass"),
    "plain.py": "print('never run')",
    "problem.py": PROBLEM,
    "solution.py": solution(WRONG),
    "reduce.cu": "__global__ void reduce(float* x) { *x += 1; }",
    "notes.json": "{}",
}
# What a second run of the same code measures anew, and what follows from that.
MEASURED = {
    "notes",
    "advice",
    "conditions",
    "roof",
    "roofs",
    "bound",
    "gbps",
    "tflops",
    "speedup_vs_ref",
    "speedup_low",
    "speedup_high",
    "measured_at",
    "seconds",
}


def steady(value):
    """Of what was measured, only whether it is there."""
    if isinstance(value, list):
        return list(map(steady, value))
    if not isinstance(value, dict):
        return value
    varies = [key for key in value if key in MEASURED or key.endswith(("_us", "_pct")) or key.startswith("pct_")]
    return {key: "measured" if key in varies else steady(each) for key, each in value.items()}


def flags(fields):
    return [
        f"--{name}={each}" for name, value in fields.items() for each in (value if type(value) is list else [value])
    ]


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """Each front has one, so that none sees another's history. They last, so that each measures the roofs once."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture
def fronts(cli, connect, homes, tmp_path, monkeypatch):
    write(tmp_path, FILES)
    monkeypatch.chdir(tmp_path)

    def at_home(name):
        monkeypatch.setenv("ROOFLENS_HOME", str(homes / name))

    def through_cli(*arguments):
        at_home("cli")
        return cli(*arguments, "--json").json

    def through_api(path, **fields):
        at_home("api")
        return json.loads(json.dumps(rooflens.run(path, **fields).to_json()))

    at_home("lsp")
    return through_cli, connect(settings=None).answer, through_api


RUNS = [
    ("right.py::k", {}, "ok"),
    ("wrong.py", {"device": "cpu", "timeout": 100}, "wrong"),
    ("raises.py", {}, "error"),
    ("broken.py", {}, "error"),
    ("swept.py", {"sweep": ["n=8,1K"]}, "ok"),
    ("solution.py", {"problem": "problem.py", "sweep": ["rows=2"]}, "wrong"),
]
REFUSALS = [
    ("missing.py", {}, "There is no file"),
    ("plain.py", {}, "has no kernels"),
    ("right.py::other", {}, "has no kernel 'other'"),
    ("undefined.py", {}, "No kernel ran"),
    ("solution.py", {}, "no problem to check"),
    ("right.py", {"timeout": -1}, "Correct --timeout"),
    ("right.py", {"check": "deep"}, "Correct --check"),
    ("right.py", {"device": "cuda:7"}, "There is no device"),
    ("right.py", {"target": ["nowhere"]}, "nowhere"),
    ("right.py", {"against": "main"}, "no git repository"),
    ("right.py", {"compare": "{}/notes.json"}, "holds no benchmark results"),
    ("right.py", {"sweep": ["n"]}, "is not KEY=VALUE"),
    ("right.py", {"sweep": ["n=1"]}, "had no effect"),
]


@pytest.fixture
def assert_alike(fronts, homes, tmp_path):
    cli, lsp, api = fronts

    def check(path, fields, outcome):
        fields = {name: value.format(tmp_path) if type(value) is str else value for name, value in fields.items()}
        file, _, name = path.partition("::")
        documents = [
            cli("bench", path, *flags(fields)),
            lsp("bench", uri=(tmp_path / file).as_uri(), kernel=name or None, **fields),
            api(path, **fields),
        ]
        assert outcome in (documents[0]["error"] or documents[0]["results"][0]["status"])
        for document, home in zip(documents, ("cli", "lsp", "api")):
            document["error"] = document["error"] and document["error"].replace(f"{homes}/{home}/", "")
        assert steady(documents[0]) == steady(documents[1]) == steady(documents[2])

    return check


@pytest.mark.parametrize(("path", "fields", "outcome"), RUNS, ids=str)
def test_bench(assert_alike, path, fields, outcome):
    assert_alike(path, fields, outcome)


def test_refused_benchmarks(assert_alike):
    """They leave no history, so one server answers them all."""
    for case in REFUSALS:
        assert_alike(*case)


def test_the_commands_that_the_api_does_not_have(fronts, tmp_path):
    cli, lsp, _ = fronts

    def uri(name):
        return {"uri": (tmp_path / name).as_uri()}

    occupancy = {"arch": "sm_90", "block": 256, "regs": 72, "smem": "48K"}
    for words, arguments, is_good in [
        (["hardware", "list"], {"action": "list"}, True),
        (["hardware", "occupancy", *flags(occupancy)], {"action": "occupancy", **occupancy}, True),
        (["hardware", "occupancy", "--smem=many"], {"action": "occupancy", "smem": "many"}, False),
        (["hardware", "attrs", "--device=cuda:7"], {"action": "attrs", "device": "cuda:7"}, False),
        (["hardware", "bogus"], {"action": "bogus"}, False),
        (["baseline", "show", "right.py"], uri("right.py"), True),
        (["baseline", "pin", "right.py"], {**uri("right.py"), "action": "pin"}, False),
        (["baseline", "bogus", "right.py"], {**uri("right.py"), "action": "bogus"}, False),
        (["compile", "reduce.cu", "--arch=sm_90"], {**uri("reduce.cu"), "arch": "sm_90"}, True),
        (["compile", "reduce.cu", "--arch=z80"], {**uri("reduce.cu"), "arch": "z80"}, False),
        (["trace", "A +"], {"expression": "A +"}, False),
        (["trace", "A + 1", "-s", "A=4", "--runs=0"], {"expression": "A + 1", "shapes": {"A": [4]}, "runs": 0}, False),
        (["trace", "solution.py"], uri("solution.py"), False),
        (["profile", "check"], {"action": "check"}, True),
        (["profile", "run", "right.py", "--calls=0"], {**uri("right.py"), "calls": 0}, False),
        (["profile", "analyze", tmp_path / "notes.json"], {"file": "notes.json"}, False),
        (["targets", "check"], {"action": "check"}, True),
    ]:
        document = cli(*words)
        assert (document["error"] is None) == is_good, document
        assert document == lsp(words[0], **arguments, show=False)


@pytest.mark.parametrize(
    "arguments", ["trace missing.py", "trace A -s A", "profile run right.py --calls 0", "compile missing.cu"]
)
def test_an_early_error_still_has_a_document_for_each_target(cli, home, tmp_path, arguments):
    write(tmp_path, FILES)
    write_targets(home, Target("far", "python3", launcher=("env",)))
    document = cli(*arguments.split(), "--target=far", "--target=local", "--json").json
    assert [(each["target"], bool(each["error"])) for each in document["targets"]] == [("far", True), ("local", True)]


def test_an_editors_bad_arguments_get_the_commands_own_document(connect, home, tmp_path):
    ask, missing = connect().answer, (tmp_path / "missing.py").as_uri()
    assert ask("kernels", target=5)["kernels"] == []
    assert "There is no file" in ask("baseline", uri=missing)["error"]
    assert "cannot be read" in ask("bench", uri=missing, compare="~nobody-at-all/x")["error"]
    assert ask("targets", action="add", name="far", launcher=["srun", "-n", 1])["targets"][1]["launcher"][2] == "1"
