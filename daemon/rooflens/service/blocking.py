"""Calls the service from code that has no event loop, or whose loop is already running, as a notebook's is."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from rooflens.model.response import Response
from rooflens.service.context import Context
from rooflens.service.facade import Service
from rooflens.service.requests import InvalidRequest, Request
from rooflens.targets.link import Consent

_T = TypeVar("_T")


def handle(
    kind: type[Request], fields: Mapping[str, Any], context: Context, consent: Consent | None = None
) -> Response:
    """With a service of its own, whose workers end with the request. Ctrl-C gives a cancelled response."""
    try:
        request = kind.parse(fields)
    except InvalidRequest as error:
        return error.response

    async def work() -> Response:
        service = Service(consent)
        try:
            return await service.handle(request, context)
        finally:
            await service.close()

    try:
        return run_blocking(work)
    except KeyboardInterrupt:
        return kind.cancelled()


def run_blocking(work: Callable[[], Awaitable[_T]]) -> _T:
    """Runs `work` on a loop in another thread. Ctrl-C cancels it, and is raised unless `work` still returns."""
    started: concurrent.futures.Future[Callable[[], object]] = concurrent.futures.Future()
    outcome: concurrent.futures.Future[_T] = concurrent.futures.Future()

    async def main() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work())
        started.set_result(lambda: loop.call_soon_threadsafe(task.cancel))
        try:
            outcome.set_result(await task)
        except asyncio.CancelledError:
            outcome.set_exception(KeyboardInterrupt())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(main()), name="rooflens", daemon=True)
    thread.start()
    is_cancelled = False
    while not outcome.done():
        try:
            concurrent.futures.wait([outcome])
        except KeyboardInterrupt:  # a second one must not cut short the clean-up, which takes a few seconds at most
            if not (is_cancelled or outcome.done()):
                is_cancelled = True
                started.result()()
    with contextlib.suppress(KeyboardInterrupt):
        thread.join()
    return outcome.result()
