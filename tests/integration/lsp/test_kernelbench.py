"""A KernelBench solution in an editor that has only standard LSP."""

from rigs.kernelbench import PROBLEM, WRONG, solution
from rigs.lsp import PATIENCE, VSCODE_LIKE, wait_for
from rigs.versions import write

ASKING = {**VSCODE_LIKE, "window": {"showMessage": {"messageActionItem": {}}}}


def test_the_problem_is_picked_once_and_remembered(connect, cli, home, tmp_path):
    other = PROBLEM.replace("tanh", "sigmoid")
    write(tmp_path, {"my_mlp.py": solution(WRONG), "level1/7_mlp.py": PROBLEM, "level1/1_other.py": other})
    client, path, offered = connect(capabilities=ASKING), tmp_path / "my_mlp.py", []
    client.open(path)
    assert client.titles(path) == ["Benchmark this kernel", "Pick the problem"]
    assert "--problem FILE, or pick it" in client.click(path).result(PATIENCE)["error"]

    client.choose = lambda question: offered.append(question["actions"]) or question["actions"][len(offered) - 1]
    assert client.bench(path)["status"] == "wrong"
    assert [each["title"] for each in offered[0]] == ["level1/7_mlp.py", "level1/1_other.py"]
    (diagnostic,) = wait_for(lambda: client.diagnostics.get(path.as_uri()))
    assert diagnostic["range"]["start"] == {"line": 3, "character": 6} and "Wrong result" in diagnostic["message"]

    restarted = connect(capabilities=ASKING)
    restarted.open(path)
    assert restarted.titles(path)[-1] == "Problem: 7_mlp.py" and restarted.bench(path)["status"] == "wrong"
    assert cli("bench", path, "--json").json["results"][0]["problem"] == str(tmp_path / "level1/7_mlp.py")

    assert client.press(path, "Problem: 7_mlp.py")["results"][0]["correct"] and len(offered) == 2
    assert client.titles(path)[-1] == "Problem: 1_other.py"
    client.open(tmp_path / "level1/1_other.py", PROBLEM)
    assert client.titles(path)[1].startswith("stale") and client.bench(path)["status"] == "wrong"  # the unsaved problem

    client.notify("textDocument/didClose", {"textDocument": {"uri": (tmp_path / "level1/1_other.py").as_uri()}})
    (tmp_path / "level1/1_other.py").unlink()
    assert "1_other.py, is gone" in cli("bench", path).stderr


def test_a_click_keeps_the_last_sizes_even_through_a_syntax_error(connect, home, tmp_path):
    write(tmp_path, {"k.py": (text := PROBLEM + solution())})
    client, path = connect(), tmp_path / "k.py"
    client.open(path)
    assert client.answer("bench", uri=path.as_uri(), sweep={"rows": [2, 3]})["error"] is None
    client.edit(path, text + "x = (\n")
    assert "SyntaxError" in client.bench(path)["message"]
    client.edit(path, text)
    assert [each["params"] for each in client.click(path).result(PATIENCE)["results"]] == [{"rows": 2}, {"rows": 3}]
    assert client.press(path, "Trace")["inputs"] == ["x: float32[3, 16]"]
    assert client.press(path, "Run at full size (now rows=2/3)")["results"][0]["inputs"] == ["x: float32[8, 16]"]
    assert not any("full size" in title for title in client.titles(path))
