"""Turns exceptions and crashes into a message and a place in the user's own files."""

from __future__ import annotations

import codecs
import faulthandler
import os
import re
import signal
import traceback
from typing import TypeVar

from rooflens.worker.common.paths import editor_path, is_workspace_file, mirror_prefix
from rooflens.worker.protocol import Failed, Location

_Error = TypeVar("_Error", bound=BaseException)

STACK_DUMP_NAME = "stack"
MESSAGE_LIMIT = 1500

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_DUMP_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_OUT_OF_MEMORY = "out of memory|can't allocate memory|^MemoryError|Unable to allocate|std::bad_alloc"
_ADVICE = [
    (
        "not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|No HIP GPUs|0 active drivers|'CUDA' backend"
        "|not linked with support for (cuda|mps)|driver on your system is too old",
        "This code needs a GPU that this interpreter's torch cannot reach. Run it on a target that has "
        "one, or create its tensors on rooflens.device() to use whichever device is present.",
    ),
    (
        "^AssertionError.*(CUDA|cuda|GPU)|CUDA_HOME environment variable is not set",
        "This code needs a GPU, and for CUDA source the toolkit. Run it on a target that has them.",
    ),
    (_OUT_OF_MEMORY, "The job ran out of memory: use smaller inputs, or free the device."),
    (
        r"^TypeError: super\(type, obj\)",
        "If the class was copied and renamed, its super(...) call still has the old name.",
    ),
    (
        "Cannot call @triton.jit'd outside",
        "Put the decorator on a Python function that launches this Triton kernel with a grid.",
    ),
    (
        "illegal memory access|device-side assert|misaligned address",
        "The GPU reports such faults late, so the cause may be an earlier launch: check masks and strides.",
    ),
]
_SIGNATURE_ADVICE = (
    "`args` must take the sweep's keys as keywords. The kernel, `ref` and declared counts must take what it returns."
)


class UsageError(Exception):
    """A mistake in a benchmark's definition. The message says it all, with no traceback."""


class TooLarge(UsageError):
    """A case would not fit in memory, which was seen before any was taken."""


class Unchecked(Exception):
    """The case cannot run, through no fault of the kernel's. The message says why."""


class NeedsGpu(Unchecked):
    """Something in the code cannot run without a GPU. The message names it."""


class OutOfBounds(Exception):
    """An interpreted kernel was about to touch memory outside its tensors."""


class SetupError(Exception):
    """The interpreter or device cannot run any kernel."""


def describe_failure(error: BaseException, scratch: str, root: str) -> Failed:
    if isinstance(error, (UsageError, SetupError)):
        return Failed(str(error), setup=isinstance(error, SetupError), out_of_memory=isinstance(error, TooLarge))
    if isinstance(error, SystemExit):
        message = (
            f"The code called sys.exit({error.code!r}). If that is a script's own work, "
            'move it under `if __name__ == "__main__":`.'
        )
    elif isinstance(error, Unchecked):
        message = printable(str(error))
    else:
        message = summarize(error)
        for pattern, advice in _ADVICE:
            if re.search(pattern, message):
                message = f"{message.rstrip('.')}. {advice}"
                break
    frames = user_frames(error, scratch, root)
    if isinstance(error, TypeError) and not frames and "argument" in message:
        message += f". {_SIGNATURE_ADVICE}"
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith(OWN_FOLDER)]
    report.stack[:] = theirs if theirs or isinstance(error, SyntaxError) else report.stack
    message, text = (part.replace(mirror_prefix(scratch), "") for part in (message, "".join(report.format())))
    return Failed(message, frames, printable(text[-20_000:]), out_of_memory=bool(re.search(_OUT_OF_MEMORY, message)))


def is_out_of_memory(error: BaseException) -> bool:
    return bool(re.search(_OUT_OF_MEMORY, summarize(error)))


def cause_of(error: BaseException, kind: type[_Error]) -> _Error | None:
    """The error itself or one that caused it. Triton's interpreter wraps whatever a kernel raises."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, kind):
        cause = cause.__cause__
    return cause


def summarize(error: BaseException) -> str:
    try:
        detail = str(error).strip()
    except Exception:
        detail = ""
    if len(detail) > MESSAGE_LIMIT:
        detail = f"{detail[: MESSAGE_LIMIT // 2]} … {detail[-MESSAGE_LIMIT // 2 :]}"
    return printable(f"{type(error).__name__}: {detail}" if detail else type(error).__name__)


def printable(text: str) -> str:
    """Without lone surrogates, which no JSON reader has to accept."""
    return text.encode("utf-8", "backslashreplace").decode()


def user_frames(error: BaseException, scratch: str, root: str) -> list[Location]:
    return own_frames(stack_of(error), scratch, root)


def stack_of(error: BaseException) -> list[Location]:
    places = [Location(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append(Location(error.filename, error.lineno))
    if error.__cause__ is not None and type(error).__name__ == "InterpreterError":
        # Triton's interpreter wraps what a kernel raised; the line that matters is in the cause.
        return places + stack_of(error.__cause__)
    return places


def dump_stacks_into(scratch: str) -> None:
    """On a crash, or on SIGUSR1."""
    dump = os.open(os.path.join(scratch, STACK_DUMP_NAME), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(dump, all_threads=True)
    faulthandler.register(signal.SIGUSR1, dump, all_threads=True)


def frames_in_dump(scratch: str, root: str) -> list[Location]:
    """The stack that faulthandler wrote when the job crashed or was asked for it."""
    try:
        with open(os.path.join(scratch, STACK_DUMP_NAME), encoding="ascii", errors="ignore") as dump:
            found = _DUMP_FRAME.findall(dump.read())
    except OSError:
        return []
    # faulthandler escapes every character beyond ASCII.
    places = [Location(codecs.decode(path.encode(), "unicode_escape", "ignore"), int(line)) for path, line in found]
    return own_frames(places[::-1], scratch, root)


def own_frames(places: list[Location], scratch: str, root: str) -> list[Location]:
    mapped = [Location(editor_path(each.path, scratch), each.line) for each in places if each.line]
    return [place for place in mapped if is_workspace_file(place.path, root)][-100:]
