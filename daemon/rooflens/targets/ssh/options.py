"""Builds asyncssh's options for one host, reading the ssh config as leniently as OpenSSH does."""

from __future__ import annotations

import os
import re
from typing import Any, cast

from asyncssh import SSHClientConnectionOptions

from rooflens.errors import TargetFault
from rooflens.targets.ssh import config as ssh_config
from rooflens.targets.target import Target
from rooflens.worker.protocol.transfer import MISSED_HEARTBEATS

_ADDRESS = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?")


def settings_for(target: Target, address: str, is_last: bool) -> tuple[dict[str, Any], SSHClientConnectionOptions]:
    """The arguments for `connect`, and the resolved options. A jump host (not `is_last`) uses only the ssh config."""
    parts = _ADDRESS.fullmatch(address)
    host, user, port = (
        (parts["bracketed"] or parts["host"], parts["user"], parts["port"])
        if parts
        else (address.rpartition("@")[2], address.rpartition("@")[0], None)  # IPv6, with no brackets
    )
    settings: dict[str, Any] = {
        "host": host,
        "username": user or (),
        "port": (is_last and target.port) or int(port or 0) or (),
        "config": ssh_config.files(target.ssh_config),
        "ignore_encrypted": True,  # the agent has it, or the login is refused with advice
        "agent_forwarding": False,
        "connect_timeout": MISSED_HEARTBEATS * target.heartbeat + 5,
        "keepalive_interval": target.heartbeat,
        "keepalive_count_max": MISSED_HEARTBEATS - 1,
    }
    try:
        config = SSHClientConnectionOptions(**settings, client_keys=None).config
        named = [target.identity_file] if is_last and target.identity_file else []
        keys = named or _existing(config.get("IdentityFile", []))
        # A public key only selects one of the agent's keys. With no keys, the default ones and the agent are tried.
        settings["client_keys"] = [key for key in keys if config.get("IdentitiesOnly") or not key.endswith(".pub")]
        settings["client_certs"] = _existing(config.get("CertificateFile", []))
        if variable := re.fullmatch(r"SSH_AUTH_SOCK|\$(\w+)", str(config.get("IdentityAgent"))):
            settings["agent_path"] = os.environ.get(variable[1] or variable[0])
        return settings, SSHClientConnectionOptions(**settings)
    except (OSError, ValueError) as error:
        raise TargetFault(
            f"The SSH settings for {host} cannot be used: {error}. Correct the ssh config or the key, "
            f'or let ssh itself connect, with launcher = ["ssh", "{host}"] in place of `host`.'
        ) from error


def _existing(paths: object) -> list[str]:
    return list(filter(os.path.isfile, map(os.path.expanduser, cast(list[str], paths))))
