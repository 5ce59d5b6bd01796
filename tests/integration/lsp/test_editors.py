"""Real Neovim and Helix, set up as docs/editors.md says, and read from their screens."""

import contextlib
import sys

import pytest

from rigs.kernels import kernel
from rigs.lsp import wait_for
from rigs.targets import write_targets
from rigs.terminal_editors import Helix, Neovim, follow_the_manual
from rooflens.targets.target import Target

RESULT = r"correct · [\d.]+ [µm]s.* · <?[\d.]+% of roofline.* · [\d.]+× torch.* on gpu-box"


@pytest.fixture
def path(tmp_path, home):
    """Its kernel hangs while there is a file called `hold`."""
    write_targets(home, Target("gpu-box", sys.executable))
    (path := tmp_path / "project/k.py").parent.mkdir()
    wait = "while os.path.exists(HOLD):\n    open(HELD, 'w').close()\n    time.sleep(0.05)\n"
    setup = f"HOLD, HELD = {str(tmp_path / 'hold')!r}, {str(tmp_path / 'held')!r}\n{wait}"
    path.write_text(kernel("randn(4096)", "return x + x", "return x * 2", setup=setup))
    return path


@pytest.fixture
def start(tmp_path, path):
    with contextlib.ExitStack() as stack:

        def start(kind):
            for heading in (kind.__name__, "Settings and targets"):
                follow_the_manual(tmp_path, heading)
            editor = stack.enter_context(contextlib.closing(kind(tmp_path, path)))
            editor.shows("def k")
            return editor

        yield start


@contextlib.contextmanager
def held(folder):
    """Gives a function that waits until a job hangs."""
    (folder / "hold").touch()
    yield lambda: wait_for((folder / "held").exists)
    (folder / "hold").unlink()


def test_neovim(start, tmp_path):
    neovim = start(Neovim)
    neovim.shows("Benchmark this kernel")
    neovim.press("/^@rooflens", "Enter", "grx")
    neovim.press(neovim.shows(r"(\d+): Benchmark this kernel")[1], "Enter")
    neovim.shows(RESULT)
    neovim.shows(r"def k\(x\): [\d.]+ GB/s")
    neovim.press("K")
    neovim.shows(r"Roofline: [\d.]+% of the measured roof")

    neovim.press("G", "A", " + 1", "Escape")
    neovim.shows(r"\nstale · correct")
    neovim.act("Benchmark this kernel")
    neovim.shows(r"def k\(x\): largest error 1.*■")  # the hint is renewed with no edit, and beside it is the diagnostic
    neovim.shows(r"\n *wrong: ")  # and so is the lens

    with held(tmp_path) as hanging:
        neovim.act("Benchmark this kernel")
        hanging()
        neovim.shows("Running…")
        neovim.shows(r"\ngpu-box: k: ")  # its progress
        neovim.press(":RooflensCancel", "Enter")
        neovim.shows(r"\n *wrong: ")
    neovim.quit()


def test_helix(start, tmp_path, home):
    helix = start(Helix)
    helix.press("/^def k", "Enter")
    helix.act("Benchmark this kernel")
    helix.shows(f"\nk: {RESULT}")
    helix.press("Space", "k")
    helix.shows(r"Roofline: [\d.]+% of the measured roof")
    helix.press("C-c")

    with held(tmp_path) as hanging:
        helix.act("Trace PyTorch dispatch")
        hanging()
        helix.act("cancel")
        helix.shows("The run was cancelled")

    def read_page(action, pattern):
        helix.act(action)
        helix.shows(pattern)
        helix.press("C-w", "q")
        wait_for(lambda: "/answers/" not in helix.screen() and "│" not in helix.screen())

    read_page("Trace PyTorch dispatch", r"Primary +aten::add")
    read_page("Profile", "k on gpu-box, under torch")
    write_targets(home)
    read_page("Benchmark this kernel", r"│.*terminal")  # the remedy, which the status line has no room for
    helix.quit()
