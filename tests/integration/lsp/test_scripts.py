"""Scripts and GPU MODE submissions in an editor that has only standard LSP."""

from rigs import gpumode
from rigs.lsp import PATIENCE, wait_for
from rigs.scripts import HEAD, KERNEL, report
from rigs.versions import write


def test_a_report_goes_from_too_large_to_wrong_to_correct(connect, home, tmp_path):
    right = report(sizes=(1 << 40,))
    write(tmp_path, {"k.py": right.replace(") + tl.load(y", ") - tl.load(y")})
    client, path = connect(), tmp_path / "k.py"
    client.open(path)
    assert client.titles(path) == ["Benchmark this kernel"]
    assert client.bench(path)["skipped"] and "skipped" in client.titles(path)[1]

    assert client.press(path, "Run at n=")["results"][0]["status"] == "wrong"
    (diagnostic,) = wait_for(lambda: client.diagnostics.get(path.as_uri()))
    assert diagnostic["range"]["start"]["line"] == right.split("\n").index("def compare(n, provider):")

    client.edit(path, right + "x = (\n")
    assert "SyntaxError" in client.bench(path)["message"]
    client.edit(path, right)
    assert client.bench(path)["correct"]
    _, figures, full_size = client.titles(path)
    assert "correct" in figures and "on the CPU" in figures and "µs" not in figures
    assert full_size.startswith("Run at full size")


def test_a_partly_skipped_report_counts_kernels_and_its_hover_fits(connect, home, tmp_path):
    write(tmp_path, {"k.py": (text := report(sizes=(4096, 1 << 40)))})
    client, path = connect(), tmp_path / "k.py"
    client.open(path)
    client.click(path).result(PATIENCE)
    assert "correct · checked, not timed · 1 skipped · 1 point" in client.titles(path)[1]
    hover = client.hover(path, text.split("\n").index("def compare(n, provider):"))
    assert "on the CPU" in hover.split("\n")[0]
    assert max(map(len, hover.split("```")[1].split("\n"))) <= 86


def test_each_bare_call_has_a_lens_of_its_own(connect, home, tmp_path):
    text = (
        f"{HEAD}x = torch.ones(8, device='cuda')\nprint(do_bench(lambda: x.cos()))\nprint(do_bench(lambda: x.sin()))\n"
    )
    write(tmp_path, {"k.py": text, "library.py": KERNEL})
    client, path = connect(), tmp_path / "k.py"
    client.open(path)
    client.open(tmp_path / "library.py")
    assert client.titles(tmp_path / "library.py") == []
    (result,) = client.click(path, 1).result(PATIENCE)["results"]
    assert (result["name"], result["line"]) == ("sin", 5)
    first, figures, second = client.titles(path)
    assert first == second == "Benchmark this kernel" and "on the CPU" in figures


def test_a_submission_shows_its_mean_and_goes_stale_with_its_task(connect, home, tmp_path):
    write(tmp_path, gpumode.files())
    client, path = connect(), tmp_path / "magnitude/submission.py"
    client.open(path)
    assert len(client.click(path).result(PATIENCE)["geometric_means"]) == 1
    shown = client.titles(path)[1] + client.hints(path)[0]["label"]
    assert all(part in shown for part in ("geometric mean", "passes the task's check", "on the CPU")), shown
    client.open(tmp_path / "magnitude/reference.py", gpumode.REFERENCE.replace("x.abs()", "x"))
    assert client.titles(path)[1].startswith("stale") and client.bench(path)["status"] == "wrong"
