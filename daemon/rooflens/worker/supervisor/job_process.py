"""The process that runs one job and then ends."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import signal
import sys
import threading

from rooflens.worker import protocol
from rooflens.worker.failures import describe_failure, dump_stacks_into
from rooflens.worker.jobs import table
from rooflens.worker.pipes import LineReader, write_all


def main(requests: int, events: int, lifeline: int) -> None:
    gc.freeze()
    for descriptor in (requests, events, lifeline):
        os.set_inheritable(descriptor, False)
    reader = LineReader(requests)
    lines: list[bytes] = []
    while len(lines) < 2:
        lines += reader.read()
        if reader.closed:
            os._exit(0)
    scratch, request = os.fsdecode(lines[0]), protocol.decode_command(lines[1])
    _die_with_supervisor(lifeline)
    _prepare_process(scratch)
    pid, emitting = os.getpid(), threading.RLock()

    def emit(event: protocol.Event) -> None:
        if os.getpid() != pid:  # user code forked
            if isinstance(event, (protocol.Source, protocol.FileStamp)):
                return
            os._exit(0)
        with emitting:  # user threads that import report their sources too
            write_all(events, protocol.encode(event))

    try:
        table.run(request, scratch, emit)
    except BaseException as error:
        tree = protocol.tree_of(request)
        emit(describe_failure(error, scratch, tree.root if tree else scratch))
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    write_all(events, b"\n")
    os._exit(0)


def _die_with_supervisor(lifeline: int) -> None:
    """End this process group when the other end closes. Nothing is ever written to this pipe."""
    if sys.platform == "linux":
        # The kernel sends the signal, so it works even while native code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, getattr(fcntl, "F_SETSIG", 10), signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _prepare_process(scratch: str) -> None:
    dump_stacks_into(scratch)
    # Open new streams: the inherited ones may still treat these pipes as files, and seek. They are line-buffered, so
    # that what was printed survives a crash.
    sys.stdout, sys.stderr = (
        open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for descriptor in (1, 2)
    )
    # If memory runs out, the OOM killer should pick this process, not the editor.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    importlib.invalidate_caches()
