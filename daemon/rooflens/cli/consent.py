"""Asks, in a terminal, whether to trust a host."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Collection

from rooflens.present import text
from rooflens.targets.link import UnknownHost

_one_question = asyncio.Lock()


async def ask_in_terminal(trusted: Collection[str], host: UnknownHost) -> bool:
    if trusted or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return host.fingerprint in trusted
    async with _one_question:
        print(f"\r\x1b[K{text.one_line(host.question)} [yes/no] ", end="", file=sys.stderr, flush=True)
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(0, typed.set)  # other targets' heartbeats go on meanwhile
        try:
            await typed.wait()
        finally:
            loop.remove_reader(0)
        return os.read(0, 1024).decode(errors="replace").strip() in ("y", "Y", "yes", host.fingerprint)
