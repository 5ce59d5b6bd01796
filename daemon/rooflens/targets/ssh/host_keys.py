"""Verifies a host's key. No setting turns this off."""

from __future__ import annotations

import contextlib
import shlex
from pathlib import Path

import asyncssh

from rooflens.errors import TargetFault
from rooflens.targets.link import UnknownHost
from rooflens.targets.ssh.resolve import SSH_PORT, HostConfig


class HostKeys(asyncssh.SSHClient):
    """The known keys of one host. Also holds the key that the host offered, if that key was not trusted."""

    def __init__(self, config: HostConfig, printed: str) -> None:
        """`printed` is the output of its KnownHostsCommand."""
        self._config = config
        self._files = list(map(Path, config.known_hosts_files))
        self._printed = _parse(printed)
        self.name = config.known_as
        self.offered: asyncssh.SSHKey | None = None

    def trusted(self) -> tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey], list[asyncssh.SSHKey]]:
        """Host keys, certificate authorities and revoked keys."""
        hosts, authorities, revoked = self._match(self.name)
        if self._config.port != SSH_PORT:  # an authority or a revocation for the host holds on all of its ports
            _, more_authorities, more_revoked = self._match(self._config.key_host)
            authorities += more_authorities
            revoked += more_revoked
        return hosts, authorities, revoked

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        """As in ssh, a host with no key on record for its port may have the one that is on record with no port."""
        self.offered = key
        return not self._match(self.name)[0] and key in self._match(self._config.key_host)[0]

    def _match(self, name: str) -> tuple[list[asyncssh.SSHKey], list[asyncssh.SSHKey], list[asyncssh.SSHKey]]:
        found = [known.match(name, "", None) for known in (*map(_known, self._files), self._printed)]
        return (
            [key for each in found for key in each[0]],
            [key for each in found for key in each[1]],
            [key for each in found for key in each[2]],
        )

    def unknown(self) -> UnknownHost:
        """Describes the unknown key for a prompt. Raises if another key is on record, or this one cannot be trusted."""
        holding = next((file for file in self._files if _known(file).match(self.name, "", None)[0]), None)
        offered = f" It now offers {self.offered.get_fingerprint()}." if self.offered else ""
        if holding or self._match(self.name)[0]:
            remedy = f"run `ssh-keygen -R '{self.name}' -f {shlex.quote(str(holding))}`"
            raise TargetFault(
                f"The host key of {self.name} has changed, so the connection is refused.{offered} Someone may be "
                f"intercepting it. If the machine was reinstalled, check that with its owner and "
                f"{remedy if holding else 'correct what KnownHostsCommand prints'}."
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
    try:
        return _parse(file.read_text("utf-8-sig", "replace"))
    except OSError:
        return _parse("")


def _parse(text: str) -> asyncssh.SSHKnownHosts:
    known = asyncssh.SSHKnownHosts()
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # skip a bad line, as OpenSSH does
            known.load(line)
    return known
