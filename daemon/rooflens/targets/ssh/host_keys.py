"""Verifies a host's key. No setting turns this off."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import cast

import asyncssh

from rooflens.errors import TargetFault
from rooflens.targets.link import UnknownHost

_USUAL = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]
_GLOBAL = ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"]
_SSH_PORT = 22


class HostKeys(asyncssh.SSHClient):
    """The known keys of one host. Also holds the key that the host offered, if that key was not trusted."""

    def __init__(self, options: asyncssh.SSHClientConnectionOptions, named: str | None) -> None:
        config = options.config
        own = [named] if named else cast(list[str], config.get("UserKnownHostsFile", []))
        # A known_hosts of /dev/null means "do not check", which Rooflens does not allow.
        own = [path for path in own if path != os.devnull] or _USUAL
        files = [*own, *cast(list[str], config.get("GlobalKnownHostsFile", _GLOBAL))]
        self._files = [Path(path).expanduser() for path in files]
        # An alias appears in known_hosts with no port.
        self._host, self._port = (
            (options.host_key_alias, _SSH_PORT) if options.host_key_alias else (options.host, options.port)
        )
        self.offered: asyncssh.SSHKey | None = None

    @property
    def name(self) -> str:
        """The host's name as known_hosts spells it."""
        return self._host if self._port == _SSH_PORT else f"[{self._host}]:{self._port}"

    def trusted(self) -> tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey], list[asyncssh.SSHKey]]:
        """Host keys, certificate authorities and revoked keys."""
        found = [_known(file).match(self.name, "", None) for file in self._files]
        hosts, authorities = [key for each in found for key in each[0]], [key for each in found for key in each[1]]
        revoked = [key for each in found for key in each[2]]
        if self._port != _SSH_PORT:  # an authority or a revocation for the host holds on all of its ports
            for each in (_known(file).match(self._host, "", None) for file in self._files):
                authorities += each[1]
                revoked += each[2]
        return hosts, authorities, revoked

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.offered = key
        return False

    def unknown(self) -> UnknownHost:
        """Describes the unknown key for a prompt. Raises if another key is on record, or this one cannot be trusted."""
        holding = next((file for file in self._files if _known(file).match(self.name, "", None)[0]), None)
        offered = f" It now offers {self.offered.get_fingerprint()}." if self.offered else ""
        if holding:
            raise TargetFault(
                f"The host key of {self.name} has changed, so the connection is refused.{offered} Someone may be "
                f"intercepting it. If the machine was reinstalled, check that with its owner and run "
                f"`ssh-keygen -R '{self.name}' -f {holding}`."
            )
        if self.offered is None:
            raise TargetFault(f"The host key of {self.name} is revoked or badly signed. Ask the machine's owner.")
        return UnknownHost(self.name, self.offered.get_algorithm(), self.offered.get_fingerprint(), str(self._files[0]))

    def remember(self) -> None:
        assert self.offered
        file, line = self._files[0], f"{self.name} {self.offered.export_public_key().decode().strip()}\n"
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            is_ended = not file.exists() or file.read_bytes()[-1:] in (b"", b"\n")
            with file.open("a") as known:
                known.write(line if is_ended else f"\n{line}")
        except OSError as error:
            raise TargetFault(
                f"The host key could not be added to {file}: {error.strerror}. Name another file with `known_hosts`."
            ) from error


def _known(file: Path) -> asyncssh.SSHKnownHosts:
    known = asyncssh.SSHKnownHosts()
    with contextlib.suppress(OSError):
        for line in file.read_text("utf-8-sig", "replace").splitlines():
            with contextlib.suppress(ValueError):  # skip a bad line, as OpenSSH does
                known.load(line)
    return known
