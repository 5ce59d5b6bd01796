"""Runs jobs on one target."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from rooflens.errors import CannotRun
from rooflens.service.jobs import failures
from rooflens.service.options import JobOptions
from rooflens.targets.connection import JobRequest
from rooflens.targets.pool import Pool
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol

OWN_JOB_SECONDS = 180.0  # the user's time-out is for their code, not for our probes

_Answer = TypeVar("_Answer")


@dataclass
class Runner:
    pool: Pool
    options: JobOptions
    listen: Callable[[protocol.Event], None] = lambda _: None
    may_ask: bool = True  # about an unknown host

    async def run(self, job: protocol.Job, timeout: float, into: Path | None = None) -> Transcript:
        """`into` is a folder for the files that the job sends back.

        A job whose code sets variables that torch reads as it starts is run again, in a process that has them.
        """
        request = JobRequest(job, timeout, self.listen, self.options.sync, into)
        transcript = await self.pool.run(self.options.target, request, self.may_ask)
        tree, restart = protocol.tree_of(job), transcript.last(protocol.Restart)
        if tree and restart:
            if into:
                shutil.rmtree(into, ignore_errors=True)
            again: Any = job
            return await self.run(replace(again, tree=replace(tree, startup_env=restart.startup_env)), timeout, into)
        transcript.startup_env = tree.startup_env if tree else {}
        return transcript

    async def ask(self, job: protocol.Job, kind: type[_Answer]) -> _Answer:
        return answer_of(await self.run(job, OWN_JOB_SECONDS), kind, OWN_JOB_SECONDS)

    async def describe(self) -> protocol.Described:
        return await self.ask(protocol.DescribeJob(self.options.device), protocol.Described)

    async def survey(self) -> protocol.Inventory:
        return await self.ask(protocol.SurveyJob(), protocol.Inventory)

    async def measure(self, job: protocol.CeilingsJob) -> protocol.Ceilings:
        return await self.ask(job, protocol.Ceilings)


def answer_of(transcript: Transcript, kind: type[_Answer], timeout: float) -> _Answer:
    answer = transcript.last(kind)
    if answer is None:
        raise CannotRun(failures.explain(transcript, timeout).message)
    return answer
