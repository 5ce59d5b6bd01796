"""Hazards in an editor that has only standard LSP."""

from rigs.hazard_cases import IN_TRITON, NO_MAXIMUM
from rigs.lsp import PATIENCE, wait_for


def apply(text, action):
    ((edit,),) = action["edit"]["changes"].values()
    lines, at = text.split("\n"), edit["range"]["start"]
    line = lines[at["line"]]
    lines[at["line"]] = line[: at["character"]] + edit["newText"] + line[at["character"] :]
    return "\n".join(lines)


def test_the_figures_come_first_and_survive_a_cancelled_search(connect, home, tmp_path):
    hold, path, client = tmp_path / "hold", tmp_path / "k.py", connect(settings=None)
    text = NO_MAXIMUM.replace(
        "    e = ", f"    while x.max() > 99 and os.path.exists({str(hold)!r}): time.sleep(0.02)\n    e = "
    )
    hold.touch()
    client.open(path, text)
    answer = client.click(path)
    wait_for(lambda: "Looking for hazards… click to cancel" in client.titles(path))
    assert "correct · " in client.titles(path)[1] and "breaks" not in client.titles(path)[1]
    client.press(path, "Looking for hazards")
    assert answer.result(PATIENCE)["results"][0]["median_us"] and len(client.titles(path)) == 2

    hold.unlink()
    assert client.bench(path)["hazards"][0]["kind"] == "values"
    assert client.titles(path)[1].startswith("⚠ breaks on large values · ")
    assert "x.mul\\_(100)" in client.hover(path, text.split("\n").index("def k(x):"))

    restarted = connect(settings=None)
    restarted.open(path, text)
    (diagnostic,) = wait_for(lambda: restarted.diagnostics.get(path.as_uri()))
    assert (diagnostic["severity"], diagnostic["code"]) == (2, "values")


def test_a_hint_is_on_the_triton_line_where_an_action_silences_it(connect, home, tmp_path):
    text, path, client = IN_TRITON["32 bits"].broken, tmp_path / "k.py", connect(settings=None)
    client.open(path, text)
    client.bench(path)
    (diagnostic,) = wait_for(lambda: client.diagnostics.get(path.as_uri()))
    line = diagnostic["range"]["start"]["line"]
    assert diagnostic["severity"] == 4 and "row * n" in text.split("\n")[line]
    (action,) = [each for each in client.actions(path, line) if each["title"].startswith("Assume")]
    client.edit(path, apply(text, action))
    result = client.bench(path)
    assert result["correct"] and result["hazards"] == [] and result["trials"]["ran"]
