"""Real Neovim and Helix in tmux, set up with the snippets in docs/editors.md."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from rigs.lsp import wait_for
from rigs.paths import CHECKOUT
from rigs.targets import gone

COLUMNS, ROWS = 160, 50

_SNIPPET = re.compile(r"`~/([^`]+)`:\n\n```\w+\n(.*?)```", re.DOTALL)


def program(name):
    path = CHECKOUT / ".tools/terminal-editors/bin" / name
    assert path.exists(), f"{name} is not installed. Run scripts/install-terminal-editors.sh."
    return path


def follow_the_manual(home, heading):
    """Appends each snippet under that heading to the file that the line above it names."""
    section = (CHECKOUT / "docs/editors.md").read_text().split(f"\n### {heading}\n")[1].split("\n### ")[0]
    for name, text in _SNIPPET.findall(section):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        with open(home / name, "a") as file:
            file.write(text)


class Terminal:
    command: str

    def __init__(self, home, path):
        self._folder = tempfile.TemporaryDirectory()  # pytest's own are too deep for a socket's name
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        self._environment.update(HOME=str(home), PATH=f"{self._folder.name}:{os.defpath}")
        # Alone, or Helix would also start the ruff that is installed beside it.
        Path(self._folder.name, "rooflens").symlink_to(Path(sys.executable).with_name("rooflens"))
        size = ("-x", str(COLUMNS), "-y", str(ROWS))
        self._tmux("new-session", "-d", *size, "-c", path.parent, program(self.command), path.name)
        self._server = psutil.Process(int(self._tmux("display-message", "-p", "#{pid}")))

    def screen(self):
        return self._tmux("capture-pane", "-p")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def shows(self, pattern, seconds=60):
        try:
            return wait_for(lambda: re.search(pattern, self.screen()), seconds)
        except AssertionError:
            raise AssertionError(f"{pattern!r} did not appear in:\n{self.screen()}") from None

    def quit(self):
        """Nothing that the editor started may outlive it."""
        started = [each.pid for each in self._server.children(recursive=True)]
        self.press(":qa!", "Enter")
        gone(started)

    def close(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._server.terminate()
        self._folder.cleanup()

    def _tmux(self, *arguments):
        command = [program("tmux"), "-u", "-S", f"{self._folder.name}/socket", "-f", os.devnull, *arguments]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout


class Neovim(Terminal):
    command = "nvim"

    def act(self, title):
        """Through the menu of code actions."""
        self.press("gra")
        self.press(self.shows(rf"(\d+): {title}")[1], "Enter")


class Helix(Terminal):
    command = "hx"

    def act(self, title):
        """Through the menu of code actions, which is there once the server has started and been sent the file."""

        def offered():
            self.press("Space", "a")
            answer = self.shows("Benchmark this kernel|No configured language server|No code actions available")
            return answer[0].startswith("Benchmark")

        wait_for(offered)
        rows = self.screen().split("\n")
        first, wanted = (next(n for n, row in enumerate(rows) if each in row) for each in ("Benchmark this", title))
        self.press(*["Down"] * (wanted - first), "Enter")
