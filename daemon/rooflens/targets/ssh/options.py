"""Turns a host's resolved settings into asyncssh's options. asyncssh reads no config file itself."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from typing import Any

from asyncssh.encryption import get_encryption_algs
from asyncssh.kex import get_kex_algs
from asyncssh.mac import get_mac_algs

from rooflens.targets.ssh.resolve import HostConfig
from rooflens.worker.protocol.transfer import MISSED_HEARTBEATS

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


def connection_options(config: HostConfig, heartbeat: float) -> dict[str, Any]:
    bind_address = config.get("bindaddress")
    return {
        "config": None,
        "host": config.hostname,
        "port": config.port,
        "username": config.user,
        "host_key_alias": config.get("hostkeyalias") or None,
        "family": _FAMILIES.get(config.get("addressfamily"), socket.AF_UNSPEC),
        "local_addr": (bind_address, 0) if bind_address else None,
        "kex_algs": _supported(config.get("kexalgorithms"), get_kex_algs()),
        "encryption_algs": _supported(config.get("ciphers"), get_encryption_algs()),
        "mac_algs": _supported(config.get("macs"), get_mac_algs()),
        "compression_algs": ["zlib@openssh.com", "none"] if config.is_on("compression") else (),
        "gss_auth": config.is_on("gssapiauthentication"),
        "gss_kex": False,  # it would take the place of the host key's check
        "gss_delegate_creds": config.is_on("gssapidelegatecredentials"),
        "env": config.values.get("setenv", ()),
        "send_env": config.values.get("sendenv", ()),
        "agent_path": None,  # the agent's keys come with the others
        "agent_forwarding": False,
        "keepalive_interval": heartbeat,
        "keepalive_count_max": MISSED_HEARTBEATS - 1,
    }


def _supported(wanted: str, available: Sequence[bytes]) -> list[str]:
    return [name for name in wanted.split(",") if name.encode() in available]
