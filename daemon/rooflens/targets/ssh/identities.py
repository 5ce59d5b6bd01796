"""The keys to log in with, from the agent and from files, each with its certificates."""

from __future__ import annotations

import base64
import contextlib
import copy
import os
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

import asyncssh

from rooflens.targets.ssh.resolve import HostConfig

_Read = TypeVar("_Read")


@contextlib.asynccontextmanager
async def key_pairs(config: HostConfig) -> AsyncIterator[list[asyncssh.SSHKeyPair]]:
    """The configured keys come first, since a server allows few attempts. The agent can sign until the block ends."""
    async with contextlib.AsyncExitStack() as stack:
        in_agent: list[asyncssh.SSHKeyPair] = []
        if path := _agent_path(config):
            with contextlib.suppress(OSError, ValueError, asyncssh.Error):  # ssh also goes on without it
                agent = await stack.enter_async_context(await asyncssh.connect_agent(path))
                in_agent += await agent.get_keys()
        yield _choose(config, in_agent)


def _choose(config: HostConfig, in_agent: list[asyncssh.SSHKeyPair]) -> list[asyncssh.SSHKeyPair]:
    files = config.identity_files
    beside = [f"{path.removesuffix('.pub')}-cert.pub" for path in files]
    certificates = _readable(asyncssh.read_certificate, [*config.certificate_files, *beside])
    # A key with a passphrase cannot be read, but its public half selects it from the agent.
    public = _readable(asyncssh.read_public_key, [name for path in files for name in (path, f"{path}.pub")])
    named = {key.public_data for key in (*public, *(each.key for each in certificates))}
    pairs = [pair for pair in in_agent if _plain_key(pair) in named]
    pairs += asyncssh.load_keypairs(_readable(asyncssh.read_private_key, files))
    pairs += [] if config.is_on("identitiesonly") else in_agent
    offered: dict[bytes, asyncssh.SSHKeyPair] = {}
    for pair in pairs:
        for certificate in certificates:
            if certificate.key.public_data == pair.key_public_data:
                certified = copy.copy(pair)
                certified.set_certificate(certificate)
                offered.setdefault(certified.public_data, certified)
        offered.setdefault(pair.public_data, pair)
    return list(offered.values())


def _plain_key(pair: asyncssh.SSHKeyPair) -> bytes:
    """The agent lists a certificate as a key of its own."""
    if pair.has_cert:
        with contextlib.suppress(ValueError):
            return asyncssh.import_certificate(
                pair.algorithm + b" " + base64.b64encode(pair.public_data)
            ).key.public_data
    return pair.public_data


def _agent_path(config: HostConfig) -> str | None:
    setting = config.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.strip("${}"))
    return None if setting == "none" else os.path.expanduser(setting)


def _readable(read: Callable[[str], _Read], paths: Iterable[str]) -> list[_Read]:
    found = []
    for path in paths:
        with contextlib.suppress(OSError, ValueError):  # ssh also skips what it cannot use
            found.append(read(path))
    return found
