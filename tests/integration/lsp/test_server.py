"""The daemon over stdio, with real workers."""

import getpass
import subprocess
import sys

import psutil
import pytest

from rigs.kernels import HEADER_LINES, QUICK, kernel, source
from rigs.lsp import VSCODE_LIKE, Client, wait_for

DEF_LINE = HEADER_LINES + 2  # from 0, in the texts below
USES_HELPER = source("""
import helper
@rooflens.benchmark(args=lambda: (randn(256, 256),), ref=torch.neg, iters=5)
def k(x):
    return helper.negate(x)
""")
HELPER = "def negate(x):\n    return -x\n"
HANGS = kernel("0", "open('pid', 'w').write(f'{os.getpid()}\\n'); time.sleep(600)")


@pytest.fixture(scope="module")
def _shared_client(tmp_path_factory):
    client = Client(tmp_path_factory.getbasetemp() / "elsewhere", settings=lambda _: {"check": "basic"})
    yield client
    client.close()


@pytest.fixture
def client(_shared_client):
    _shared_client.notifications.clear()
    yield _shared_client
    _shared_client.execute("rooflens.cancel", {})


@pytest.fixture
def file(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    (tmp_path / "k.py").write_text(USES_HELPER)
    return tmp_path / "k.py"


def diagnostics(client, path, count=1):
    wait_for(lambda: len(client.diagnostics.get(path.as_uri(), [])) == count, 10)
    return client.diagnostics.get(path.as_uri(), [])


def hung_job(folder):
    wait_for(lambda: (folder / "pid").exists() and (folder / "pid").read_text().endswith("\n"))
    return psutil.Process(int((folder / "pid").read_text()))


def assert_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(alive, processes)), 8)


def test_a_click_gives_lens_hint_hover_and_actions(client, file):
    client.open(file)
    assert client.titles(file) == ["Benchmark this kernel"]
    assert client.hover(file, DEF_LINE) is None
    result = client.bench(file)
    assert (result["name"], result["status"], result["correct"]) == ("k", "ok", True)
    titles = client.titles(file)
    assert titles[1].startswith("correct · ") and "% of roofline" in titles[1] and "× torch" in titles[1]
    (hint,) = client.hints(file)
    assert hint["position"] == {"line": DEF_LINE, "character": len("def k(x):")} and "GB/s" in hint["label"]
    assert all(word in client.hover(file, DEF_LINE) for word in ("Median", "mean", "GB/s", "counted", "FLOP/byte"))
    *as_lenses, pin, _ = [action["command"] for action in client.actions(file, DEF_LINE + 1)]
    assert as_lenses == [lens["command"] for lens in client.lenses(file)] and pin["title"] == "Pin as baseline"
    kinds = [progress["value"]["kind"] for progress in client.received("$/progress")]
    assert (kinds[0], kinds[1], kinds[-1]) == ("begin", "report", "end")
    assert client.received("workspace/codeLens/refresh")


def test_staleness_follows_the_code_and_its_imports(client, file):
    def stale():
        return client.titles(file)[1].startswith("stale")

    client.open(file)
    client.bench(file)
    client.edit(file, "# a comment\n" + USES_HELPER)
    assert not stale()
    client.edit(file, USES_HELPER.replace("256, 256", "9, 9"))
    assert stale() and "Stale" in client.hover(file, DEF_LINE)
    client.edit(file, "x = (\n" + USES_HELPER)
    assert stale() and client.lenses(file)[0]["range"]["start"]["line"] == DEF_LINE
    client.edit(file, USES_HELPER)
    assert not stale()
    file.with_name("helper.py").write_text(HELPER.replace("-x", "x * -1"))
    assert stale() and "helper.py has changed" in client.hover(file, DEF_LINE)


def test_diagnostics_land_where_the_fault_is_and_move_with_it(client, file):
    helper = file.with_name("helper.py")
    client.open(file)
    client.open(helper, HELPER.replace("-x", "x"))
    assert client.bench(file)["status"] == "wrong"
    (wrong,) = diagnostics(client, file)
    assert wrong["range"]["start"] == {"line": DEF_LINE, "character": 4} and "Wrong result" in wrong["message"]

    client.edit(helper, "\n" + HELPER.replace("-x", "x.nope"))
    diagnostics(client, file, 0)
    result = client.bench(file)
    assert str(helper) in result["traceback"] and "mirror" not in result["traceback"]
    assert diagnostics(client, helper)[0]["range"]["start"]["line"] == 2
    assert diagnostics(client, file)[0]["range"]["start"]["line"] == DEF_LINE + 1
    client.edit(file, "\n\n" + USES_HELPER)
    wait_for(lambda: diagnostics(client, file)[0]["range"]["start"]["line"] == DEF_LINE + 3, 10)

    client.edit(helper, HELPER)
    assert client.bench(file)["correct"]
    assert diagnostics(client, file, 0) == diagnostics(client, helper, 0) == []


def test_a_sweep_is_summed_up_and_listed(client, file):
    client.open(
        file,
        source(f"""
        @rooflens.benchmark(args=lambda n: (randn(n),), ref=lambda x: (time.sleep(0.05), -x)[1],
                            sweep={{"n": [256, 512, 1000]}}, {QUICK})
        def k(x): return -x * (len(x) % 256 == 0)
        """),
    )
    assert len(client.click(file).result(120)["results"]) == 3
    assert client.titles(file)[1].startswith("wrong at n=1000 · ") and "torch at 2 of 3" in client.titles(file)[1]
    assert all(f"\nn={n} " in client.hover(file, DEF_LINE) for n in (256, 512, 1000))
    assert "n=1000" in diagnostics(client, file)[0]["message"]


@pytest.mark.parametrize("how", ["command", "progress", "request"])
def test_cancelling_ends_the_job_and_the_daemon_answers_meanwhile(client, file, how):
    client.open(file, HANGS)
    answer = client.click(file)
    job = hung_job(file.parent)
    cancel = client.lenses(file)[-1]["command"]
    if how == "command":
        assert client.execute(cancel["command"], *cancel["arguments"]).result(10)["cancelled"] == 1
    elif how == "progress":
        client.notify("window/workDoneProgress/cancel", {"token": client.received("$/progress")[-1]["token"]})
    else:
        client.notify("$/cancelRequest", {"id": answer.id})
    assert_gone([job])
    assert "-32800" in str(answer.exception(10)) if how == "request" else answer.result(10)["cancelled"]
    wait_for(lambda: client.titles(file) == ["Benchmark this kernel"], 10)
    client.edit(file, USES_HELPER)
    assert client.bench(file)["correct"]


def test_cancelling_keeps_whole_sweeps_and_drops_part_of_one(client, file):
    decorator = f"@rooflens.benchmark(args=lambda n: (n,), sweep={{'n': [1, 2]}}, {QUICK})"
    hang = "open('pid', 'w').write(f'{os.getpid()}\\n'); time.sleep(600)"
    client.open(file, source(f"{decorator}\ndef whole(n): pass\n{decorator}\ndef part(n):\n    if n == 2: {hang}\n"))
    answer = client.execute("rooflens.bench", {"uri": file.as_uri()})
    hung_job(file.parent)
    client.execute("rooflens.cancel", {})
    assert len(answer.result(10)["results"]) == 3
    assert [title[:8] for title in client.titles(file)] == ["Benchmar", "unchecke", "Benchmar"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "takes one JSON object"),
        (["text"], "takes one JSON object"),
        ([{"uri": "untitled:1"}], "Save it first"),
        ([{"uri": "file:///no/such.py"}], "There is no file"),
        ([{"uri": None, "kernel": "nope"}], "has no kernel 'nope'. It has: k"),
        ([{"uri": None, "timeout": -1}], "timeout"),
        ([{"uri": None, "target": "box"}], "no target 'box'"),
    ],
)
def test_bad_command_arguments(client, file, arguments, message):
    arguments = [{**a, "uri": a["uri"] or file.as_uri()} if isinstance(a, dict) else a for a in arguments]
    answer = client.execute("rooflens.bench", *arguments).result(60)
    assert (answer["schema"], answer["results"]) == (1, []) and message in answer["error"]


def apply(text, edit, uri):
    lines = text.split("\n")
    for change in reversed(edit["changes"][uri]):
        start, end = change["range"]["start"], change["range"]["end"]
        line = lines[start["line"]]
        lines[start["line"]] = line[: start["character"]] + change["newText"] + line[end["character"] :]
    return "\n".join(lines)


def test_the_added_decorator_runs_and_a_misspelling_is_fixed(client, file):
    text = "import torch\n\n\ndef scaled(x, y, n: int):\n    return x * n + y\n"
    client.open(file, text)
    add, capture = client.actions(file, 3)
    assert capture["command"]["arguments"][0]["function"] == "scaled"
    text = apply(text, add["edit"], file.as_uri())
    client.edit(file, text)
    assert client.bench(file)["median_us"] > 0

    client.edit(file, text.replace("ref=", "reff="))
    (problem,) = diagnostics(client, file)
    fix = client.actions(file, problem["range"]["start"]["line"])[0]
    assert apply(text.replace("ref=", "reff="), fix["edit"], file.as_uri()) == text


def test_hostile_names_stay_text(client, file):
    name = "[x](command:evil) <img src=x> $(bug) `a` |"
    client.open(file, source(f"@rooflens.benchmark({name!r}, args=tuple)\ndef k(): raise ValueError({name!r})"))
    assert client.bench(file)["name"] == name
    assert "$(" not in client.titles(file)[1] and "](" not in client.titles(file)[1]
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark", {"html": True}).render(client.hover(file, HEADER_LINES + 1))
    assert "<a " not in html and "<img" not in html and "[x](command:evil) &lt;img" in html


@pytest.mark.parametrize(("encoding", "column"), [("utf-8", 30), ("utf-16", 27), ("utf-32", 26)])
def test_position_encodings(connect, file, encoding, column):
    client = connect(capabilities={"general": {"positionEncodings": [encoding]}})
    client.open(file, '\ufeffimport rooflens\r\n\f\r@rooflens.benchmark("é😋", reff=1, args=f)\r\ndef k(): pass')
    (problem,) = diagnostics(client, file)
    assert client.capabilities["positionEncoding"] == encoding
    assert problem["range"]["start"] == {"line": 2, "character": column}


def test_opening_a_file_warms_a_worker_and_runs_nothing(connect, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    client = connect()
    for name in ("tempfile", "torch", "helper"):
        (file.parent / f"{name}.py").write_text("open('ran', 'w')")
    client.open(file, "open('ran', 'w')\n" + USES_HELPER)
    status = wait_for(lambda: [s for s in client.received("rooflens/status") if s["state"] != "starting"])[0]
    assert (status["state"], status["device"]["id"]) == ("ready", "cpu")
    assert not (file.parent / "ran").exists()
    assert not any("torch" in region.path for region in psutil.Process(client.process.pid).memory_maps())


def test_two_folders_have_two_interpreters(connect, tmp_path):
    bare, full = tmp_path / "bare", tmp_path / "full"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", bare / "env"], check=True)
    full.mkdir()
    client = connect(
        bare, full, settings=lambda uri: {"python": "env/bin/python" if "/bare/" in uri else sys.executable}
    )
    for folder in (bare, full):
        client.open(folder / "k.py", kernel("randn(9)", "return x"))
    assert "has no torch" in client.click(bare / "k.py").result(60)["error"]
    assert "pip install torch" in client.received("window/showMessage")[-1]["message"]
    assert client.bench(full / "k.py")["status"] == "ok"


def test_an_editor_without_lenses_gets_a_message(connect, file):
    client = connect(capabilities={})
    client.open(file)
    command = client.actions(file, DEF_LINE)[0]
    client.execute(command["command"], *command["arguments"]).result(120)
    assert "% of roofline" in client.received("window/showMessage")[-1]["message"]
    assert not client.received("$/progress") and not client.received("workspace/codeLens/refresh")


def test_exit_ends_the_daemon_while_a_command_still_has_progress_to_report(connect, file):
    client = connect()
    client.open(file, HANGS)
    client.click(file)
    job = hung_job(file.parent)
    client.notify("exit", None)
    client.process.wait(20)
    assert_gone([job])


@pytest.mark.parametrize("victim", ["input", "daemon", "editor", "worker"])
def test_nothing_is_left_behind(connect, file, victim):
    editor = subprocess.Popen(["sleep", "600"])
    client = connect(capabilities=VSCODE_LIKE, processId=editor.pid)
    client.open(file, HANGS)
    answer = client.click(file)
    job = hung_job(file.parent)
    worker, daemon = job.parent(), psutil.Process(client.process.pid)
    ends = {
        "input": client.process.stdin.close,
        "daemon": daemon.kill,
        "worker": worker.kill,
        "editor": editor.kill,
    }
    ends[victim]()
    if victim == "editor":
        editor.wait()
    assert_gone([job, worker] if victim == "worker" else [job, worker, daemon])
    if victim == "worker":
        assert "worker was lost" in answer.result(10)["results"][0]["message"]
    editor.kill()
    editor.wait()


def test_a_second_job_waits_for_the_device_without_timing_out(client, connect, file):
    client.open(file, HANGS)
    client.click(file)
    holder = f"waiting for another job on cpu: pid {hung_job(file.parent).pid} of {getpass.getuser()}, rooflens bench"
    second = connect(settings=lambda _: {"timeout": 2})
    second.open(file)
    answer = second.click(file)
    wait_for(lambda: any(f"{holder} {file.name}" in message for message in second.progress()))
    with pytest.raises(TimeoutError):
        answer.result(2.5)
    client.execute("rooflens.cancel", {})
    assert answer.result(60)["results"][0]["correct"]
