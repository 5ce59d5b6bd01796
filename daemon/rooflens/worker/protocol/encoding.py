"""Messages as lines of JSON."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any, get_args

from rooflens.worker.protocol.jobs import BenchJob, Command, Operand, ToolStep, TraceJob

_COMMANDS: dict[str, type[Command]] = {kind.__name__: kind for kind in get_args(Command)}


def encode(message: Any) -> bytes:
    """One of these messages, or of those in `transfer`."""
    return json.dumps({"type": type(message).__name__, **asdict(message)}).encode() + b"\n"


def decode_command(line: bytes) -> Command:
    fields: dict[str, Any] = json.loads(line)
    kind = _COMMANDS[fields.pop("type")]
    fields.update({name: BenchJob(**fields[name]) for name in ("old", "new", "source") if fields.get(name)})
    if kind is TraceJob:
        fields["operands"] = [Operand(**each) for each in fields["operands"]]
    if "steps" in fields:
        fields["steps"] = [ToolStep(**each) for each in fields["steps"]]
    return kind(**fields)
