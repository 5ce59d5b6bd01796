"""The command line with a narrow terminal, an output that cannot be written, and a deleted working folder."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios

import pytest

ROOFLENS = [sys.executable, "-m", "rooflens"]
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}})


def in_shell(line, *arguments, **options):
    return subprocess.run(["sh", "-c", line, "sh", *ROOFLENS, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("command", "redirection", "cause"),
    [
        ("baseline show", ">/dev/full", "No space left on device"),
        ("--help", ">&-", "it is closed"),
        ("serve", ">/dev/full", "No space left on device"),
    ],
)
def test_output_that_cannot_be_written_is_one_line_and_status_2(tmp_path, command, redirection, cause):
    message = f"Content-Length: {len(INITIALIZE)}\r\n\r\n{INITIALIZE}"
    done = in_shell(f'"$@" {redirection}', *command.split(), input=message, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr == f"error: Standard output cannot be written: {cause}. Send it elsewhere.\n"


def test_a_broken_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*ROOFLENS, "hardware", "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_deleted_working_folder_is_an_error_in_the_commands_own_document(tmp_path):
    (folder := tmp_path / "gone").mkdir()
    done = in_shell('rmdir "$PWD"; "$@" 2>&-', "bench", ".", "--json", cwd=folder)
    document = json.loads(done.stdout)
    assert done.returncode == 2 and document["results"] == [] and "folder has been deleted" in document["error"]


def test_the_width_is_the_terminals_or_columns_and_a_pipe_has_none(cli):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 70, 0, 0))
    shown = b""
    with subprocess.Popen([*ROOFLENS, "hardware", "list"], stdout=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal's output ends
            while data := terminal.read(1 << 16):
                shown += data
    narrow = cli("hardware", "list", env={**os.environ, "COLUMNS": "70"}).stdout
    piped = cli("hardware", "list", env={**os.environ, "COLUMNS": "80", "LINES": "24"}).stdout  # as under readline
    assert shown.decode().splitlines() == narrow.splitlines()
    assert max(len(line) for line in narrow.splitlines() if "/" not in line) <= 70 < len(piped.splitlines()[0])
    assert set(piped.split("\n\n")[0].split()) <= set(narrow.split())
