"""The command line that starts a worker on a target. Every word of the user's is quoted here, and only here."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from rooflens.targets import bootstrap
from rooflens.targets.target import CONTAINERS, Target

SETUP, LAUNCHER, PYTHON, NO_PYTHON = "setup", "launcher", "python", "no-python"

# These launchers enter another machine or a container, and do not pass environment variables on.
_ENTERING = CONTAINERS | {"ssh", "kubectl", "oc"}
_SSH_FLAGS_WITH_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
_PREFERRING_BASH = 'exec "$(command -v bash || echo sh)" -c "$0"'
_SECONDS_TO_LEAVE = 2


def command(target: Target) -> list[str]:
    if not (target.is_remote or target.setup):
        return bootstrap.command(target.python)
    if target.launcher and not enters_another_machine(target.launcher):
        return _shell(_launched(target.launcher, _shell(_python(target))), target.setup)
    inner = _shell(_python(target), target.setup)
    return _shell(_launched(target.launcher, inner)) if target.launcher else inner


def enters_another_machine(launcher: Sequence[str]) -> bool:
    return not _ENTERING.isdisjoint(map(os.path.basename, launcher))


def _python(target: Target) -> str:
    python = _word(target.python)
    # srun may start several tasks, and only one can have the link.
    first_task_only = '[ "${SLURM_PROCID:-0}" = 0 ] || exit 0; ' * target.is_queued
    return (
        f"{first_task_only}command -v {python} >/dev/null || {{ {_step(NO_PYTHON)}; exit 127; }}; "
        f"{_step(PYTHON)}; exec {python} -c {shlex.quote(bootstrap.one_line())}"
    )


def _launched(launcher: Sequence[str], inner: list[str]) -> str:
    """Wraps the command in its launcher. A queued launcher reads no input, so the shell kills it at end of input."""
    words, beyond_ssh = _split_at_ssh(launcher)
    if beyond_ssh is not None:  # ssh hands its command to a shell once more
        inner = [shlex.join(_shell(_launched(beyond_ssh, inner)) if beyond_ssh else inner)]
    return (
        f"{_step(LAUNCHER)}; exec 3<&0; "
        f"{{ exec 2>/dev/null; cat <&3; sleep {_SECONDS_TO_LEAVE}; kill $$; }} | "
        f"{' '.join([_word(words[0]), *map(shlex.quote, [*words[1:], *inner])])} 3<&- & "
        'launched=$! ; exec >/dev/null 2>&1; trap "kill $launched; exit" TERM HUP; wait'
    )


def _split_at_ssh(launcher: Sequence[str]) -> tuple[Sequence[str], Sequence[str] | None]:
    """Splits a launcher into ssh with its flags and destination, and the remote command. None if it has no ssh."""
    at = next((index for index, word in enumerate(launcher) if os.path.basename(word) == "ssh"), None)
    if at is None:
        return launcher, None
    at, has_destination = at + 1, False
    while at < len(launcher) and (launcher[at].startswith("-") or not has_destination):
        has_destination |= not launcher[at].startswith("-")
        takes_next = re.fullmatch(f"-[^{_SSH_FLAGS_WITH_VALUE}]*[{_SSH_FLAGS_WITH_VALUE}]", launcher[at])
        at += 2 if takes_next else 1
    return launcher[:at], launcher[at:]


def _shell(script: str, setup: str | None = None) -> list[str]:
    if not setup:
        return ["sh", "-c", script]
    # `source` and `conda activate` need bash, and `module` is defined only for login shells.
    modules = "command -v module >/dev/null || . /etc/profile; " * bool(re.search(r"\b(module|ml)\s", setup))
    first = f"{_step(SETUP)}; {{ {modules}eval {shlex.quote(setup)}; }} </dev/null >&2 || exit 1"
    return ["sh", "-c", _PREFERRING_BASH, f"{first}; {script}"]


def _step(name: str) -> str:
    return f"echo; echo {bootstrap.STEP}{name}"


def _word(path: str) -> str:
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)
