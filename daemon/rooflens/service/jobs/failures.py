"""Explains a job that gave no measurement."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rooflens.model.results import Status
from rooflens.targets.target import Target
from rooflens.targets.transcript import Transcript
from rooflens.worker.protocol import Ended, Failed, Loaded, Location, Stage

_SIGNAL_ADVICE = {
    "SIGSEGV": "a segmentation fault. Check indices, strides and pointer types in native code",
    "SIGBUS": "a bus error. Check alignment, and that mapped files and /dev/shm have room",
    "SIGABRT": "an abort from native code",
    "SIGFPE": "an integer division by zero in native code",
    "SIGILL": "an instruction that this processor lacks. Rebuild the extension on this machine",
    "SIGKILL": "most likely because memory ran out. Use smaller inputs",
}


@dataclass
class JobFailure:
    status: Status
    message: str
    frames: list[Location]
    traceback: str | None = None


def explain(transcript: Transcript, timeout: float) -> JobFailure:
    failure = _explain(transcript, timeout)
    loaded = transcript.last(Loaded)
    is_too_large = ran_out_of_memory(transcript) or (transcript.timed_out and not transcript.last(Failed))
    if is_too_large and loaded and loaded.cases and (advice := loaded.cases[0].how_to_shrink):
        failure.message = f"{failure.message} {advice}"
    return failure


def missing_module(command: Sequence[str], log: str, target: Target) -> str | None:
    """The cause and the next step, if a command's `python`, which is the target's, ended for want of a module."""
    found = re.search(r"No module named '?([\w.]+)'?\s*$", log)
    if found and command and command[0] in ("python", "python3"):
        return f"{target.python} has no module {found[1]}. Install it, or {target.how_to_choose_python}."
    return None


def ran_out_of_memory(transcript: Transcript) -> bool:
    failed, ended = transcript.last(Failed), transcript.last(Ended)
    return failed.out_of_memory if failed else bool(ended and ended.signal == "SIGKILL" and not transcript.timed_out)


def _explain(transcript: Transcript, timeout: float) -> JobFailure:
    if failed := transcript.last(Failed):
        return JobFailure("error", failed.message, failed.frames, failed.traceback)
    ended, stage = transcript.last(Ended), transcript.last(Stage)
    during = f" ({stage.name})" if stage else ""
    frames = ended.frames if ended else []
    if transcript.timed_out:
        advice = "If it needs longer, raise --timeout or the rooflens.timeout setting."
        return JobFailure("timeout", f"Timed out after {timeout:g} s{during}. {advice}", frames)
    if ended is None:
        return JobFailure("error", f"The worker was lost{during}. {transcript.lost} The next run starts another.", [])
    if ended.returncode >= 0:
        message = f"The process exited with status {ended.returncode}{during}: look for a call to os._exit or exit."
    else:
        name = ended.signal or "a signal"
        cause = f", {_SIGNAL_ADVICE[name]}" if name in _SIGNAL_ADVICE else ""
        message = f"The process was killed by {name}{during}{cause}."
    printed = transcript.printed().strip()
    return JobFailure(
        "error",
        f"{message} Its last output: {printed.splitlines()[-1][:300]}" if printed else message,
        frames,
    )
