"""Runs each problem of KernelBench's levels 1 and 2, unedited and at reduced sizes, against a copy of itself.

    python benchmarks/kernelbench.py PATH_TO_A_KERNELBENCH_CHECKOUT

It fails unless every copy is correct, and at least 95% have FLOPs and bytes.
"""

import ast
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs.lsp import Client

# The largest size and the largest batch, tried in this order until the problem's own constraints hold.
LIMITS = [(32, 4), (64, 4), (64, 64), (128, 2), (256, 2), (512, 2), (1024, 2), (4096, 2), (sys.maxsize, 2)]


def execute(module, sizes):
    namespace = {}
    for statement in module.body:
        exec(compile(ast.Module([statement], []), "problem", "exec"), namespace)
        namespace.update({name: size for name, size in sizes.items() if name in namespace})
    return namespace


def reduced_sizes(text):
    """Only literal globals are replaced, so that the derived ones have to follow."""
    module = ast.parse(text)
    assignments = [node for node in module.body if isinstance(node, ast.Assign)]
    literal = [node for node in assignments if not any(isinstance(each, ast.Name) for each in ast.walk(node.value))]
    names = [each.id for node in literal for each in ast.walk(node) if isinstance(each, ast.Name)]
    declared = execute(module, {})
    for largest, batch in LIMITS:
        sizes = {}
        for name in names:
            value, limit = declared[name], batch if name == "batch_size" else largest
            if type(value) is int and value > limit:
                sizes[name] = limit
            elif isinstance(value, tuple) and any(type(each) is int and each > limit for each in value):
                sizes[name] = tuple(min(each, limit) for each in value)
        problem = execute(module, sizes)
        try:
            if problem["Model"](*problem["get_init_inputs"]())(*problem["get_inputs"]()).numel():
                return sizes
        except (RuntimeError, ValueError, AssertionError):
            continue
    raise ValueError("no reduced sizes suit this problem")


def main():
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    problems = {path: reduced_sizes(path.read_text()) for path in Path(sys.argv[1]).resolve().glob("**/level[12]/*.py")}
    correct = counted = 0
    with tempfile.TemporaryDirectory() as name:
        os.environ["ROOFLENS_HOME"] = f"{name}/home"
        client = Client(Path(name))
        for number, (problem, sizes) in enumerate(sorted(problems.items())):
            (copy := Path(name, f"copy_{number}.py")).write_text(re.sub(r"\bModel\b", "ModelNew", problem.read_text()))
            sweep = {key: [size] for key, size in sizes.items()}
            answer = client.answer("bench", uri=copy.as_uri(), problem=str(problem), sweep=sweep)
            (result,) = answer["results"]
            is_correct = result["correct"] is True and answer["error"] is None
            is_counted = result["flops"] is not None and result["bytes"] is not None
            correct, counted = correct + is_correct, counted + is_counted
            if not (is_correct and is_counted):
                print(problem.name, answer["error"] or result["message"] or result["notes"])
        client.close()
    print(f"{len(problems)} problems: {correct} correct, {counted} with FLOPs and bytes")
    return int(not problems or correct < len(problems) or counted < 0.95 * len(problems))


if __name__ == "__main__":
    sys.exit(main())
