"""Machine code in the editor, through the real server."""

import re
import subprocess
from pathlib import Path

import pytest

from rigs import compiler_cases
from rigs import machine_code_cases as cases
from rigs.kernels import kernel
from rigs.lsp import PATIENCE, VSCODE_LIKE, wait_for
from rigs.versions import write
from rooflens.worker.common.tools import find_tool

pytest.importorskip("triton")

LOAD = cases.line_of(cases.ADD, "tl.load")
LOST, CAUSE = "2 loads of 16 bytes → 16 loads of 2 bytes", "`n` is not known to divide by 16"


@pytest.fixture
def settings():
    return {"arch": "H100", "check": "basic"}


@pytest.fixture
def client(connect, settings, home):
    return connect(
        settings=lambda _: settings, capabilities={**VSCODE_LIKE, "window": {"showDocument": {"support": True}}}
    )


def press(client, path, title):
    command = next(each["command"] for each in client.lenses(path) if re.search(title, each["command"]["title"]))
    return client.execute(command["command"], *command["arguments"]).result(PATIENCE)


def titles(client, path):
    return [each["command"]["title"] for each in client.lenses(path)]


def problems(client, path):
    found = client.diagnostics.get(path.as_uri(), [])
    return {each["code"]: (each["range"]["start"]["line"] + 1, each["message"]) for each in reversed(found)}


def shown_text(client):
    return Path(client.received("window/showDocument")[-1]["uri"].removeprefix("file://")).read_text()


def test_an_edit_that_loses_vector_width_is_explained_on_its_line(client, tmp_path):
    client.open(path := tmp_path / "k.py", cases.ADD)
    view = press(client, path, "^Show machine code$")
    assert (view["function"], view["origin"]) == ("add_kernel", "sm_90, compiled by Triton 3.9.0")
    assert view["available"] == ["sass", "ptx", "ttgir", "ttir"] and f"// k.py:{LOAD}  value = tl.load" in shown_text(
        client
    )
    assert re.search(r"instructions, with 2 loads of 16 bytes.*LDG\.E\.128", client.hover(path, LOAD - 1), re.DOTALL)

    client.edit(path, "\n\n" + cases.ODD_ADD)
    stale = client.answer("assembly", uri=path.as_uri(), function="add_kernel", compile=False, show=False)
    assert stale["stale"] and {row["line"] for row in stale["listing"]["rows"] if "LDG" in row["text"]} == {LOAD + 2}
    assert not press(client, path, "^Show machine code")["stale"]
    found = wait_for(lambda: problems(client, path))
    assert re.fullmatch(rf"16 loads of 2 bytes; {CAUSE}.* Since the last compile: {LOST}\.", found["narrow_access"][1])
    assert found["narrow_access"][0] == LOAD + 2 and "Show machine code (⚠ 1 finding)" in titles(client, path)
    press(client, path, "^Diff machine code")
    assert re.search(r"^\+ +16 × @!?P LDG\.E\.U16", shown_text(client), re.MULTILINE)

    client.edit(path, "# a comment\n\n\n" + cases.ODD_ADD)
    wait_for(lambda: problems(client, path).get("narrow_access", [0])[0] == LOAD + 3)


def test_the_lens_lasts_and_follows_the_setting(client, connect, settings, tmp_path):
    write(tmp_path, {"k.cu": cases.CUDA_FAULTS})
    client.open(path := tmp_path / "k.cu")
    press(client, path, "Show registers")
    later = connect(settings=lambda _: settings)
    later.open(path)
    assert titles(later, path) == titles(client, path) and titles(later, path)[0].endswith("sm_90")
    assert wait_for(lambda: problems(later, path))["slow_math"][0] == 10
    view = later.answer("assembly", uri=path.as_uri(), line=9, config="<true>", asm="ptx", show=False)
    assert (view["function"], sorted(view["configs"])) == ("literal", ["<false>", "<true>"])
    assert not any("f64" in row["text"] for row in view["listing"]["rows"])

    settings["arch"] = "A100"
    later.notify("workspace/didChangeConfiguration", {"settings": None})
    wait_for(lambda: titles(later, path)[0] == "Show registers and spills")
    assert press(later, path, "Show registers")["arch"] == "sm_80"


def test_a_regression_names_its_line_and_the_view_has_the_code_that_ran(client, tmp_path):
    write(tmp_path, {"k.py": (text := compiler_cases.launched_here(cases.ADD))})
    client.open(path := tmp_path / "k.py")
    client.bench(path)
    client.edit(
        path,
        text.replace("out, 4096,", "out, 4095,").replace("    return out", "    time.sleep(0.002)\n    return out"),
    )
    result, line = client.bench(path), cases.line_of(text, "tl.load")
    assert result["comparison"]["changes"][0] == f"k.py:{line}: {LOST}, as {CAUSE}"
    assert [each["kind"] for each in result["resources"][0]["findings"]] == ["narrow_access"]
    at, message = wait_for(lambda: problems(client, path).get("narrow_access"))
    assert at == line and message.endswith(f"Since the baseline: {LOST}.")
    view = press(client, path, "^Diff machine code")
    assert view["origin"] == "sm_90, as it ran" and "LDG.E.128" in view["diff"][0] and "LDG.E.U16" in view["diff"][1]


def test_a_regression_in_an_extension_names_the_line_in_its_string(bench, tmp_path):
    texts = []
    for name, factor in (("old", "0.1f"), ("new", "0.1")):
        cuda = f"__global__ void scale(float* x) {{\n  x[threadIdx.x] *= {factor};\n}}"
        write(tmp_path, {f"{name}.cu": cuda})
        build = ["-arch=sm_90", "-shared", "-Xcompiler=-fPIC", "-cudart=static", f"{name}.cu", "-o", f"{name}.so"]
        subprocess.run([find_tool("nvcc"), *build], cwd=tmp_path, check=True)
        # With no GPU torch builds no extension, so a library of the same code stands in for it.
        setup = f"""import ctypes; ctypes.CDLL({str(tmp_path / name)!r} + '.so')
if torch.cuda.is_available():
    from torch.utils.cpp_extension import load_inline
    load_inline("k", "", no_implicit_headers=True, cuda_sources='''{cuda}''')"""
        texts.append(kernel("randn(8)", f"time.sleep({0.001 + 0.003 * len(texts)}); return x + 1", setup=setup))
    bench(texts[0])
    line = cases.line_of(texts[1], "*= 0.1")
    assert bench(texts[1]).comparison.changes[0] == f"k.py:{line}: float64 arithmetic is new (1 DMUL)"


def test_a_global_in_a_string_has_lenses_and_names_the_benchmark_that_calls_it(client, tmp_path):
    client.open(path := tmp_path / "k.py", cases.INLINE)
    assert [title for title in titles(client, path) if re.match("Benchmark (?!this)", title)] == ["Benchmark scaled"]
    press(client, path, "Show registers")
    assert wait_for(lambda: problems(client, path))["slow_math"][0] == cases.line_of(cases.INLINE, "fetch(x) *")
    assert any(re.match(r"\d+ registers", title) for title in titles(client, path))


def test_a_global_in_a_cuda_file_shows_the_result_of_its_benchmark(client, connect, settings, tmp_path):
    benchmark = kernel("randn(8)", "return x + 1", "return 1 + x", setup="SOURCE = open('src/k.cu').read()")
    write(tmp_path, {"src/k.cu": "__global__ void k() {\n}\n", "bench.py": benchmark})
    client.open(path := tmp_path / "src/k.cu")
    wait_for(lambda: "Benchmark k" in titles(client, path))
    assert press(client, path, "Benchmark k")["results"][0]["correct"]
    later = connect(settings=lambda _: settings)
    later.open(path)
    wait_for(lambda: any(re.match(r"k: correct · [\d.]+ [µmn]s", title) for title in titles(later, path)))
