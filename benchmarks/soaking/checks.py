"""How the soak fails, and which processes it may find running."""

import contextlib
import os

import psutil

from rigs.lsp import is_running, wait_for

CATCH_UP_SECONDS = 15


class Fault(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Fault(complaint)


def eventually(condition, complaint):
    try:
        wait_for(condition, CATCH_UP_SECONDS)
    except AssertionError:
        raise Fault(complaint()) from None


def descendants(pid):
    return [each for each in psutil.Process(pid).children(recursive=True) if is_running(each.pid)]


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


def require_gone(pids):
    eventually(lambda: not any(map(is_running, pids)), lambda: f"left over: {list(filter(is_running, pids))} of {pids}")


def require_only(is_expected, when):
    """Orphans come to this process, so its descendants are all that the soak has started."""

    def left():
        found = []
        for each in descendants(os.getpid()):
            with contextlib.suppress(psutil.NoSuchProcess):
                if not is_expected(each):
                    found.append(each.as_dict(["pid", "ppid", "name"]))
        return found

    eventually(lambda: not left(), lambda: f"left over {when}: {left()}")


def reap_orphans(own):
    """Thousands of zombies would slow down every listing of processes."""
    for each in psutil.Process().children():
        if each.pid not in own:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(each.pid, os.WNOHANG)
