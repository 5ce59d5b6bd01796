"""Which profilers this machine has. Their installers leave most of them off PATH."""

from __future__ import annotations

import glob
import os
import platform
import re
import shutil
import sys

from rooflens.worker.environment import packages
from rooflens.worker.machine.processor import command_output
from rooflens.worker.protocol import InstalledTools, Program

_INSTALLED_IN = {
    "nsys": (
        "/usr/local/cuda/bin",
        "/opt/nvidia/nsight-systems*/*/bin",
        "/usr/local/cuda-*/bin",
        "{prefix}/nsight-compute-*/host/target-linux-*",
        "/opt/nvidia/nsight-compute/*/host/target-linux-*",
    ),
    "ncu": ("/usr/local/cuda/bin", "/opt/nvidia/nsight-compute/*", "/usr/local/cuda-*/bin"),
    "rocprofv3": ("/opt/rocm/bin", "/opt/rocm-*/bin"),
}
_VERSION = re.compile(r"(?im)(?:^\s*version:|\bversion)\s+(\d+(?:\.\d+)+)")


def find(name: str) -> str | None:
    homes = [os.environ[each] for each in ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH") if os.environ.get(each)]
    folders = [*os.get_exec_path(), *(f"{home}/bin" for home in homes), os.path.dirname(sys.executable)]
    for pattern in _INSTALLED_IN[name]:
        folders += sorted(glob.glob(pattern.format(prefix=glob.escape(sys.prefix))), key=_by_version, reverse=True)
    if name == "nsys" and (ncu := find("ncu")):  # Nsight Compute brings one along
        folders += glob.glob(f"{glob.escape(os.path.dirname(os.path.realpath(ncu)))}/host/target-linux-*")
    return shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, folders)))


def installed_tools() -> InstalledTools:
    paths = {name: path for name in _INSTALLED_IN if (path := find(name))}
    programs = [Program(name, path, _version(path)) for name, path in paths.items()]
    python = Program("python", sys.executable, platform.python_version())
    return InstalledTools(platform.node(), sys.platform, python, packages().get("torch"), programs)


def _version(path: str) -> str | None:
    """rocprofv3 has no --version before ROCm 7."""
    found = _VERSION.search(command_output(path, "--version"))
    return found[1] if found else None


def _by_version(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]
