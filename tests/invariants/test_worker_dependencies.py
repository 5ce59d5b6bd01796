"""What the worker and the decorator may import. import-linter cannot see these rules."""

import ast
import json
import re
import subprocess
import sys

import torch

import rooflens
from rooflens.targets import bootstrap


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_worker_needs_only_python_3_9_and_torch():
    for name, text in json.loads(bootstrap.payload()).items():
        for node in ast.walk(ast.parse(text, feature_version=(3, 9))):
            modules = [a.name for a in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else modules:
                own = module == "rooflens" or module.startswith("rooflens.worker")
                own |= (name, module) == ("rooflens/__init__.py", "rooflens.api")  # for its type annotations
                own |= "/interpreter/" in name and module.split(".")[0] in ("numpy", "triton")  # see the next test
                assert own or module.split(".")[0] in {*sys.stdlib_module_names, "_typeshed", "torch"}, (
                    f"{name}: {module}"
                )


def test_a_job_starts_without_numpy_and_triton():
    hidden = "import sys; sys.modules.update(numpy=None, triton=None)"
    program = f"{hidden}; from rooflens.worker.jobs import bench, trace; print(bench.watch.Watch().launches)"
    assert run(sys.executable, "-c", program) == "0\n"


def test_only_the_device_layer_names_a_gpu_api():
    for name, text in json.loads(bootstrap.payload()).items():
        assert "/devices/" in name or not re.search(r"torch\.(cuda|mps|version\.hip)", text), name


def test_the_decorator_returns_its_function_and_imports_nothing():
    program = "import sys; before = set(sys.modules); import rooflens; print(*sorted(set(sys.modules) - before))"
    assert set(run(sys.executable, "-c", program).split()) - {"__future__"} == {"rooflens"}
    assert rooflens.benchmark(args=tuple)(len) is len
    assert rooflens.device().type == ("mps" if torch.backends.mps.is_available() else "cpu")  # CUDA is hidden
