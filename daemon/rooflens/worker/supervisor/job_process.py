"""The process that runs a job. It then ends, unless the job has left it fit for another."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import importlib
import os
import signal
import sys
import threading

from rooflens.worker import lock_holder, protocol, siblings
from rooflens.worker.common import working_folder
from rooflens.worker.failures import describe_failure, dump_stacks_into
from rooflens.worker.jobs import table
from rooflens.worker.pipes import LineReader, write_all

# The last line of a job's events.
EXITING, WAITING = b"", b"waiting"


def main(requests: int, events: int, lifeline: int) -> None:
    gc.freeze()
    for descriptor in (requests, events, lifeline):
        os.set_inheritable(descriptor, False)
    reader = LineReader(requests)
    scratch, request = _next_job(reader)
    _die_with_supervisor(lifeline)
    _prepare_process()
    while _run(request, scratch, events):
        scratch, request = _next_job(reader)
    os._exit(0)


def _next_job(reader: LineReader) -> tuple[str, protocol.Command]:
    lines: list[bytes] = []
    while len(lines) < 2:
        lines += reader.read()
        if reader.closed:
            os._exit(0)
    stopped, _, scratch = lines[0].partition(b" ")
    siblings.stopped = int(stopped)
    return os.fsdecode(scratch), protocol.decode_command(lines[1])


def _run(request: protocol.Command, scratch: str, events: int) -> bool:
    """Returns whether the process may run another job."""
    working_folder.reenter()  # a spare or a kept process may be older than the folder
    lock_holder.describe_job(request)
    dump_stacks_into(scratch)
    importlib.invalidate_caches()
    pid, emitting = os.getpid(), threading.RLock()
    is_reusable = had_setback = False

    def emit(event: protocol.Event) -> None:
        nonlocal is_reusable, had_setback
        if os.getpid() != pid:  # user code forked
            if isinstance(event, (protocol.Source, protocol.FileStamp)):
                return
            os._exit(0)
        is_reusable |= isinstance(event, protocol.Reusable)
        had_setback |= protocol.is_setback(event)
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
    waits = is_reusable and not had_setback
    write_all(events, (WAITING if waits else EXITING) + b"\n")
    return waits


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


def _prepare_process() -> None:
    # Open new streams: the inherited ones may still treat these pipes as files, and seek. They are line-buffered, so
    # that what was printed survives a crash.
    sys.stdout, sys.stderr = (
        open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for descriptor in (1, 2)
    )
    # If memory runs out, the OOM killer should pick this process, not the editor.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
