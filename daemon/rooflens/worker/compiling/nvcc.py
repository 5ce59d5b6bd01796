"""Compiles a CUDA file's device code with nvcc, which needs no GPU."""

from __future__ import annotations

import glob
import os
import re
import subprocess
import sysconfig

from rooflens.worker.common.paths import is_workspace_file
from rooflens.worker.common.tools import find_tool, package_folder
from rooflens.worker.compiling import assembly, binaries
from rooflens.worker.failures import SetupError, printable
from rooflens.worker.loading.mirror import Mirror
from rooflens.worker.loading.reads import Reads
from rooflens.worker.protocol import CompileCudaJob, Compiled, Emit, Event, Failed, Location, Resources, Stage

MOST_ERRORS = 20

# nvcc's front end writes `file(line): error`, and the host's preprocessor `file:line:column: error`.
_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:fatal |catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_TORCH_HEADER = re.compile(r'^\s*#\s*include\s*[<"](torch|ATen|c10|pybind11)/', re.MULTILINE)
# What torch's extension builder passes.
_TORCH_FLAGS = ["--expt-relaxed-constexpr", "-DTORCH_EXTENSION_NAME=extension", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]


def run(request: CompileCudaJob, scratch: str, emit: Emit) -> Compiled:
    nvcc = find_tool("nvcc")
    if nvcc is None:
        raise SetupError("There is no nvcc here. Install the CUDA toolkit, or set CUDA_HOME. It needs no GPU.")
    texts: list[str] = []

    def note_source(event: Event) -> None:
        texts.append(getattr(event, "text", ""))
        emit(event)

    mirror = Mirror(request.tree, request.path, scratch)
    Reads(request.tree, mirror, note_source).report_with_headers([request.path])
    build = _Build(request, mirror, os.path.join(scratch, "build"))
    command = [nvcc, *build.arguments(uses_torch=any(map(_TORCH_HEADER.search, texts)))]
    emit(Stage(f"compiling for {request.arch}"))
    done = subprocess.run(command, cwd=build.folder, capture_output=True, errors="replace")
    log = done.stderr + done.stdout
    release = re.search(r"V([\d.]+)", subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout)
    compiler = f"nvcc {release[1]}" if release else "nvcc"
    if re.search("Unsupported gpu architecture|not defined for option 'gpu-architecture'", log):
        known = subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True).stdout.split()
        raise SetupError(f"{compiler} cannot compile for {request.arch}. It knows {', '.join(known)}.")
    return Compiled([], compiler, build.errors(log)) if done.returncode else Compiled(build.resources(log), compiler)


class _Build:
    """One nvcc build. nvcc passes its arguments to a shell, so users' paths reach it only via links and #include."""

    def __init__(self, request: CompileCudaJob, mirror: Mirror, folder: str) -> None:
        self.folder = folder
        self._request = request
        self._mirror = mirror
        self._links = 0
        os.mkdir(folder)

    def arguments(self, uses_torch: bool) -> list[str]:
        request, root = self._request, self._request.tree.root
        near, name = os.path.split(request.path)
        if re.search(r'["\n\\]', name):
            raise SetupError(f"nvcc cannot take a file called {name!r}. Leave out the quotation mark or backslash.")
        with open(os.path.join(self.folder, "unit.cu"), "wb") as unit:
            unit.write(os.fsencode(f'#include "{self._link(near)}/{name}"\n'))
        flags = [flag for flag in request.nvcc_flags if not flag.startswith("-I")]
        includes = [os.path.join(root, flag[2:]) for flag in request.nvcc_flags if flag.startswith("-I")]
        includes += [os.path.join(base, sub) for base in (near, root) for sub in ("", "include", "../include")]
        torch = package_folder("torch") if uses_torch else None
        if torch:
            includes += [f"{torch}/include", f"{torch}/include/torch/csrc/api/include", sysconfig.get_path("include")]
            flags += _TORCH_FLAGS
        if not any(flag.lstrip("-").startswith("std") for flag in flags):
            flags.append("-std=c++20" if torch else "-std=c++17")
        flags += [f"-I{self._link(folder)}" for folder in dict.fromkeys(includes) if os.path.isdir(folder)]
        return [f"-arch={request.arch}", "-cubin", "-lineinfo", "-Xptxas=-v", "--keep", *flags, "unit.cu"]

    def resources(self, log: str) -> list[Resources]:
        entries = {}
        for path in glob.glob(os.path.join(glob.escape(self.folder), "*.ptx")):
            with open(path, errors="replace") as ptx:
                entries.update(assembly.ptx_entries(ptx.read()))
        usages = {name: usage for name, usage in assembly.ptxas_usage(log).items() if name in entries}
        found = [
            Resources(
                printable(name),
                "cuda",
                self._request.arch,
                self._editor_path(entry.path) if entry.path else None,
                entry.line,
                usage.registers,
                usage.spill_bytes,
                usage.local_bytes,
                usage.shared_bytes,
                entry.dynamic_shared,
                entry.block,
                matrix=entry.matrix,
            )
            for name, usage, entry in zip(binaries.demangle(list(usages)), usages.values(), map(entries.get, usages))
            if entry
        ]
        return sorted(found, key=lambda each: (each.path or "", each.line or 0, each.name))

    def errors(self, log: str) -> list[Failed]:
        failures = []
        for path, line, host_line, message in _ERROR.findall(log)[:MOST_ERRORS]:
            place = Location(self._editor_path(path), int(line or host_line))
            if "No such file" in message:
                message += ". Name its folder with -I in nvcc_flags."
            if is_workspace_file(place.path, self._request.tree.root):
                failures.append(Failed(printable(message), [place]))
            else:
                failures.append(Failed(printable(f"{place.path}:{place.line}: {message}")))
        said = [line for line in log.splitlines() if line.strip() and not re.match(r"ptxas info|\s+\d+ bytes", line)]
        return failures or [Failed(printable(f"nvcc failed: {' '.join(said[-3:])[:1500]}"))]

    def _link(self, folder: str) -> str:
        self._links += 1
        name = f"folder{self._links}"
        os.symlink(self._mirror.visible_path(os.path.realpath(folder)), os.path.join(self.folder, name))
        return name

    def _editor_path(self, path: str) -> str:
        return printable(self._mirror.editor_path(os.path.realpath(os.path.join(self.folder, path))))
