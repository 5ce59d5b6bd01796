"""Small profiler reports, built in code, and the means to read them as the command does."""

import subprocess

from rigs import nsight
from rooflens.profilers import exports, reading
from rooflens.service.analysis import Analysis, fill


def read_with_tools(path, scratch):
    if (tool := reading.tool_for(path)) is None:
        return reading.read(path)
    for step in exports.steps(tool, str(path)):
        program = getattr(nsight, tool)()
        done = subprocess.run([program, *step.arguments], cwd=scratch, capture_output=True, check=not step.optional)
        if step.stdout:
            (scratch / step.stdout).write_bytes(done.stdout)
    return exports.read_exported(tool, scratch)


def answered(profile, old=None):
    answer = Analysis()
    fill(answer, profile, old, old and "old.csv")
    return answer
