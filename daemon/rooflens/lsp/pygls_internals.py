"""Two uses of pygls's private table of requests. pygls 2.1 and 3 have it, and no public way to it."""

from __future__ import annotations

import asyncio

from pygls.lsp.server import LanguageServer


def follow_cancellation(server: LanguageServer) -> None:
    """On $/cancelRequest pygls answers a command's request, but leaves its handler running."""
    task = asyncio.current_task()
    request = server.protocol._request_futures.get(server.protocol.msg_id or 0)
    if task and request:
        request.add_done_callback(lambda done: task.cancel() if done.cancelled() else None)


def drop_finished_handlers(server: LanguageServer) -> None:
    """pygls keeps a future for each notification and each command, with its answer, for good."""
    futures = server.protocol._request_futures
    for key in [key for key, future in futures.items() if future.done()]:
        del futures[key]
