"""The files that the manual shows whole: code blocks whose first line is a comment with the file's name."""

import re

from rigs.paths import CHECKOUT

# Each file that is a benchmark, with the verdicts of its points.
VERDICTS = {
    "report.py": [True, None, True, None],
    "timing.py": [None, None],
    "softplus/submission.py": [True, True, True],
    "modules.py": [True],
    "backward.py": [True],
}


def manual_files():
    pages = "".join((CHECKOUT / f"docs/{page}-benchmarks.md").read_text() for page in ("existing", "writing"))
    return dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", pages))
