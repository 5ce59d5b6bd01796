"""Puts the language server and its libraries into vscode-extension/bundled, for the .vsix."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
BUNDLED = CHECKOUT / "vscode-extension/bundled"
PINS = BUNDLED.with_name("bundled.txt")
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# These have a build for each Python. Their files are named for it, so all fit into one folder.
COMPILED = ("pydantic-core==", "cffi==")

START = '''\
"""Run with -I -S, so that nothing of the user's is on the path. The argument names a folder of libraries."""

import os
import sys

if sys.version_info < (3, 10):
    sys.exit("The language server needs Python 3.10 or later.")
sys.path[:0] = [os.path.join(os.path.dirname(__file__), "server"), sys.argv.pop(1)]

import pydantic_core  # fails at once where there is no build for this platform

from rooflens.cli.entry import main

main()
'''


def main() -> None:
    shutil.rmtree(BUNDLED, ignore_errors=True)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "-o", BUNDLED, CHECKOUT], check=True, stdout=subprocess.DEVNULL
    )
    unpack(BUNDLED.glob("*.whl"), BUNDLED / "server")
    pins = [line for line in PINS.read_text().splitlines() if not line.startswith("#")]
    with tempfile.TemporaryDirectory() as wheels:
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", wheels]
        for python in PYTHONS:
            wanted = pins if python == PYTHONS[0] else [pin for pin in pins if pin.startswith(COMPILED)]
            subprocess.run(
                [*download, "--platform=manylinux2014_x86_64", f"--python-version={python}", *wanted], check=True
            )
        unpack(Path(wheels).iterdir(), BUNDLED / "libraries")
    shutil.copy(PINS, BUNDLED / "requirements.txt")
    (BUNDLED / "start.py").write_text(START)


def unpack(wheels: Iterable[Path], folder: Path) -> None:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)


if __name__ == "__main__":
    main()
