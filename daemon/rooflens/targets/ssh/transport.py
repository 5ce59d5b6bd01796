"""The transport for a machine behind SSH. Imported only when one is used."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import socket

import asyncssh

from rooflens.errors import TargetFault
from rooflens.targets import launch
from rooflens.targets.link import Consent, Link
from rooflens.targets.ssh.host_keys import HostKeys
from rooflens.targets.ssh.identities import key_pairs
from rooflens.targets.ssh.options import connection_options
from rooflens.targets.ssh.proxy import ProxyCommand
from rooflens.targets.ssh.resolve import HostConfig, printed_host_keys, resolve
from rooflens.targets.target import Target
from rooflens.worker.protocol.transfer import MISSED_HEARTBEATS

MOST_JUMPS = 8


async def start(target: Target, consent: Consent | None) -> Link:
    route = _Route(target, consent)
    try:
        assert target.host
        connection = await route.connect(target.host, None, is_last=True)
        command = shlex.join(launch.command(target))
        process: asyncssh.SSHClientProcess[bytes] = await connection.create_process(
            command, encoding=None, request_pty=False, x11_forwarding=False
        )
    except BaseException as error:
        route.abort()
        if isinstance(error, (asyncssh.Error, OSError)):
            raise TargetFault(f"Starting a command on {target.host} failed: {error}. Check that ssh can.") from error
        raise

    def write(data: bytes) -> None:
        with contextlib.suppress(asyncssh.Error, OSError):
            process.stdin.write(data)

    async def close(patience: float) -> None:
        try:
            with contextlib.suppress(asyncssh.Error, OSError, asyncio.TimeoutError):
                process.stdin.write_eof()
                await asyncio.wait_for(process.stdout.read(), patience)
        finally:
            route.abort()

    return Link(process.stdout, process.stderr, write, process.stdin.drain, close)


class _Route:
    """The connections to a host and to its jump hosts, each with its host key checked."""

    def __init__(self, target: Target, consent: Consent | None) -> None:
        self._target = target
        self._consent = consent
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._proxies: list[ProxyCommand] = []
        self._hops = 0

    def abort(self) -> None:
        for connection in reversed(self._connections):
            connection.abort()
        for proxy in self._proxies:
            proxy.close()

    async def connect(
        self, address: str, through: asyncssh.SSHClientConnection | None, is_last: bool = False
    ) -> asyncssh.SSHClientConnection:
        self._hops += 1
        if self._hops > MOST_JUMPS:
            raise TargetFault(f"The ssh config's ProxyJump goes round in a circle at {address}. Correct it.")
        config = await resolve(self._target, address, is_last)
        if through is None:  # as in ssh, only the first of a list of jump hosts is reached as its own config says
            for hop in config.jump_hosts:
                through = await self.connect(hop, through)
        where = f"{address} ({config.hostname}, port {config.port})" if address != config.hostname else address
        where = where if is_last else f"the jump host {where}"
        keys = HostKeys(config, await printed_host_keys(config))
        while not (connection := await self._attempt(config, keys, through, where)):
            await self._ask(keys)
        self._connections.append(connection)
        return connection

    async def _attempt(
        self, config: HostConfig, keys: HostKeys, through: asyncssh.SSHClientConnection | None, where: str
    ) -> asyncssh.SSHClientConnection | None:
        """None if the host's key is not trusted."""
        options, proxy = connection_options(config, self._target.heartbeat), None
        keys.offered = None

        async def log_in() -> asyncssh.SSHClientConnection:
            async with key_pairs(config) as pairs:
                return await asyncssh.connect(
                    **options,
                    tunnel=through,
                    sock=await proxy.connect() if proxy else None,
                    client_keys=pairs or None,
                    known_hosts=keys.trusted(),
                    client_factory=lambda: keys,
                )

        seconds = max(MISSED_HEARTBEATS * self._target.heartbeat + 5, config.connect_timeout)
        try:
            if through is None and config.proxy_command:
                self._proxies.append(proxy := ProxyCommand(config.proxy_command, config.is_on("proxyusefdpass")))
            return await asyncio.wait_for(log_in(), seconds)
        except (asyncssh.Error, OSError, asyncio.TimeoutError, ValueError) as error:
            if isinstance(error, asyncssh.HostKeyNotVerifiable) or "matching host key" in str(error):
                return None
            raise TargetFault(_explain(error, where, config.user, seconds, proxy)) from error

    async def _ask(self, keys: HostKeys) -> None:
        unknown = keys.unknown()
        if not (self._consent and await self._consent(unknown)):
            raise TargetFault(
                f"The host {unknown.host} is not known. Its {unknown.algorithm} key has the fingerprint "
                f"{unknown.fingerprint}. If that is right, run `rooflens targets check {self._target.name} "
                f"--trust {unknown.fingerprint}`."
            )
        keys.remember()


def _explain(error: Exception, where: str, user: str, seconds: float, proxy: ProxyCommand | None) -> str:
    if isinstance(error, asyncssh.PermissionDenied):
        return (
            f"Logging in to {where} as {user} was refused. Check the user and `identity_file`, and load a key that "
            "has a passphrase with ssh-add. For a password or a second factor, use the system's ssh as a launcher."
        )
    if isinstance(error, asyncio.TimeoutError):
        cause = f"it did not answer within {seconds:g} s"
    elif isinstance(error, socket.gaierror):
        cause = "there is no host of that name"
    else:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    advice = "Check the host and port, that it is on, and any VPN."
    if proxy:
        said = f" It said: {said.rstrip('.')}." if (said := proxy.complaints()) else ""
        advice = f"Check its ProxyCommand, `{proxy.command}`.{said}"
    return f"Connecting to {where} failed: {cause.rstrip('.')}. {advice}"
