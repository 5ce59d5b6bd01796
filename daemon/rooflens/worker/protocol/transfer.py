"""The messages that keep a link alive and carry files over it. Jobs never see them.

The daemon imports this module, so it must not import torch.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Union, get_args

from rooflens.worker import protocol

TREE = "@@rooflens-tree"  # before a path in a shipped job: the folder that stands for the editor's file system
BLOB = "@@rooflens-blob:"  # before a digest in a shipped job: that file's text
ARTIFACTS = "artifacts"  # what a job leaves in this part of its scratch folder goes back to the daemon
MISSED_HEARTBEATS = 5
CHUNK_BYTES = 192 << 10


@dataclass
class LinkConfig:
    """The first request on a link to another machine."""

    heartbeat: float
    cache: str | None


@dataclass
class Heartbeat:
    """Each side sends one at every heartbeat."""


@dataclass
class JobManifest:
    """A job, with the files that it needs. Answered with Missing unless the target has them all."""

    job: str  # its encoded line
    root: str
    files: dict[str, str]  # digests, by the editor's path
    texts: list[str] = field(default_factory=list)  # the digests that follow BLOB in the job
    folders: list[str] = field(default_factory=list)
    executable: list[str] = field(default_factory=list)
    modified: dict[str, int] = field(default_factory=dict)  # of files so large that their time stands for their hash


@dataclass
class MissingFiles:
    digests: list[str]


@dataclass
class FileChunk:
    """Part of a file: on the way out it is named by its digest, and on the way back by its path."""

    name: str
    data: str
    last: bool

    def content(self) -> bytes:
        return base64.b64decode(self.data)


@dataclass
class UnchangedSource:
    """In place of a Source whose text the daemon sent."""

    path: str
    digest: str


Inbound = Union[LinkConfig, Heartbeat, JobManifest, FileChunk]
Outbound = Union[Heartbeat, MissingFiles, FileChunk, UnchangedSource]

_INBOUND: dict[str, type[Inbound]] = {kind.__name__: kind for kind in get_args(Inbound)}


def decode(line: bytes) -> Inbound | protocol.Command:
    fields = json.loads(line)
    kind = _INBOUND.get(fields.pop("type"))
    return kind(**fields) if kind else protocol.decode_command(line)


def chunks(name: str, file: IO[bytes]) -> Iterator[FileChunk]:
    last = False
    while not last:
        data = file.read(CHUNK_BYTES)
        last = len(data) < CHUNK_BYTES
        yield FileChunk(name, base64.b64encode(data).decode(), last)
