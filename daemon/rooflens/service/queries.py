"""What an editor asks between commands, to keep its lenses, hovers and status current. No user code runs."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from rooflens.config.paths import settings_path
from rooflens.model.compilation import Compilation
from rooflens.model.trace import Trace
from rooflens.service.baselines import shared_files
from rooflens.service.bench.freshness import KernelRuns, latest_runs
from rooflens.service.context import Context
from rooflens.service.facade import Service
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions
from rooflens.service.problems import picked_problem
from rooflens.service.requests import TargetRequest
from rooflens.service.source_files import files_that_build
from rooflens.service.trace import cache
from rooflens.service.trace.run import cached_traces
from rooflens.store import assembly_cache
from rooflens.store.database import WAIT_SECONDS, StoreUnavailable
from rooflens.targets.target import Target
from rooflens.worker.protocol import Described

log = logging.getLogger(__name__)


@dataclass
class StoredFile:
    """All that is kept about one source file."""

    team: shared_files.SharedBaselines
    runs: list[KernelRuns] = field(default_factory=list)
    problem: Path | None = None  # that was picked for its KernelBench solution
    notices: list[str] = field(default_factory=list)


class Queries:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._scope = service.scope(Context(Path.home()))

    def options(self, request: TargetRequest, context: Context) -> list[JobOptions]:
        """Where the request would run."""
        return self._service.scope(context).options(request)

    def is_warm(self, target: Target) -> bool:
        return self._scope.pool.is_warm(target)

    def fault(self, target: Target) -> str | None:
        return self._scope.pool.fault(target)

    def targets_revision(self) -> object:
        """Changes when targets.toml does."""
        with contextlib.suppress(OSError):
            found = settings_path("targets.toml").stat()
            return found.st_mtime_ns, found.st_size
        return None

    async def warm(self, options: JobOptions) -> Described:
        """Starts the worker, and says which device it found."""
        return await Runner(self._scope.pool, options, may_ask=False).describe()

    def stored(self, path: Path, kernels: Collection[str] | None = None, wait: float = WAIT_SECONDS) -> StoredFile:
        store, found = self._scope.store, StoredFile(shared_files.read(path))
        try:
            found.runs, found.problem = latest_runs(store, path, kernels, wait), picked_problem(store, path, wait)
        except StoreUnavailable as error:  # the next benchmark says so
            log.warning("%s", error)
        found.notices = store.take_notices()
        return found

    def compilation(self, path: Path) -> Compilation | None:
        return assembly_cache.compilation(str(path))

    def builders(self, source: Path) -> list[Path]:
        return files_that_build(source)

    def revision(self, path: Path | None = None) -> object:
        """Changes when anything is stored, by any process, or when a file's shared baselines do."""
        return self._scope.store.revision(), path and shared_files.listing(path)

    async def has_traces(self, context: Context) -> bool:
        return await asyncio.to_thread(cache.has_any, self._scope.store, context.project(context.folder))

    async def traces(self, expression: str, most: int, context: Context) -> list[tuple[Trace, bool]]:
        return await cached_traces(expression, context.project(context.folder), most, self._scope)
