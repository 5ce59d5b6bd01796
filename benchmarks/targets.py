"""A click over SSH beside a local one, in turns on a quiet machine. Exits with 1 if a target is missed."""

import contextlib
import os
import random
import sys
import tempfile
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from run import report, seconds, softmax

from rigs.lsp import Client
from rigs.targets import Relay, Sshd, bare_python, write_targets

ROUNDS = 21
DELAY = 0.05  # each way
HELPER = "# " + random.Random(0).randbytes(500_000).hex()


def figures(client, folder, link):
    path, edits = folder / "k.py", iter(range(1000))
    (folder / "helper.py").write_text(HELPER)
    text = softmax().replace("import os,", "import helper, os,")
    client.open(path, text)

    def click(target):
        (result,) = client.answer("bench", uri=path.as_uri(), target=target)["results"]
        assert result["correct"] and result["pct_roofline"] and result["target"] == target

    def in_turns(targets, before=lambda: None):
        rounds = [[(before(), seconds(lambda t=t: click(t)))[1] for t in targets] for _ in range(ROUNDS + 1)]
        return map(median, zip(*rounds[1:]))

    here, near, far = in_turns(["local", "near", "far"])
    yield "warm click over SSH / local", near / here, (0, 1.25), f"{near:.2f} against {here:.2f} s"
    yield "round trips more, at 50 ms each way", (far - near) / (2 * DELAY), (-1, 5), f"{far:.2f} against {near:.2f} s"
    before = link.sent, link.received
    click("far")
    sent, received = link.sent - before[0], link.received - before[1]
    yield "KB sent with nothing changed", sent / 1e3, (0, 4), f"of a 1 MB project; {received / 1e3:.0f} KB came back"
    near, far = in_turns(["near", "far"], lambda: client.edit(path, f"{text}EDIT = {next(edits)}\n"))
    yield "the same after an edit, with pairing", (far - near) / (2 * DELAY), (-1, 5), f"{far:.2f} against {near:.2f} s"


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name).resolve()
        os.environ["ROOFLENS_HOME"] = name
        sshd, python = stack.enter_context(contextlib.closing(Sshd(folder / "sshd"))), bare_python(folder / "venv")
        link = stack.enter_context(contextlib.closing(Relay(sshd.port, DELAY)))
        write_targets(folder, sshd.target(python, "near"), sshd.target(python, "far", link.port))
        client = stack.enter_context(contextlib.closing(Client(folder, settings=lambda _: {"device": "cpu"})))
        missed = report(figures(client, folder, link))
    sys.exit(missed)


if __name__ == "__main__":
    main()
