"""Asks the system's `ssh -G` for a host's settings, so that every ssh config means what it means to ssh."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pwd
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rooflens.errors import TargetFault
from rooflens.targets.target import Target

SSH_PORT = 22
PROGRAM_SECONDS = 60.0  # `Match exec` may renew a certificate

_ADDRESS = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?P<port>\d{1,5}))?")
_DEFAULT_KNOWN_HOSTS = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"]


@dataclass
class HostConfig:
    alias: str
    values: dict[str, list[str]]  # as `ssh -G` prints them, by lower-case keyword
    identity_files: list[str] = field(default_factory=list)
    certificate_files: list[str] = field(default_factory=list)
    known_hosts_files: list[str] = field(default_factory=list)  # a new key is added to the first

    def get(self, keyword: str) -> str:
        value = self.values.get(keyword, [""])[0]
        return "" if value == "none" else value

    def is_on(self, keyword: str) -> bool:
        return self.get(keyword) in ("yes", "true")

    @property
    def hostname(self) -> str:
        return self.get("hostname")

    @property
    def port(self) -> int:
        return int(self.get("port"))

    @property
    def user(self) -> str:
        return self.get("user")

    @property
    def connect_timeout(self) -> int:
        return int(self.get("connecttimeout") or 0)

    @property
    def key_host(self) -> str:
        return self.get("hostkeyalias") or self.hostname

    @property
    def known_as(self) -> str:
        """The host's name as known_hosts spells it. An alias appears there with no port."""
        return self.key_host if self.get("hostkeyalias") or self.port == SSH_PORT else f"[{self.hostname}]:{self.port}"

    @property
    def jump_hosts(self) -> list[str]:
        return [hop.strip() for hop in self.with_tokens(self.get("proxyjump")).split(",") if hop]

    @property
    def proxy_command(self) -> str:
        return self.with_tokens(self.get("proxycommand"))

    def with_tokens(self, text: str, **more: str) -> str:
        """Expands the tokens of a command, which `ssh -G` prints as it is written."""
        tokens = {"%": "%", "h": self.hostname, "n": self.alias, "p": str(self.port), "r": self.user}
        tokens |= {"k": self.get("hostkeyalias") or self.alias, **more}
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)


async def resolve(target: Target, address: str, is_last: bool) -> HostConfig:
    """The target's `port` and `identity_file` do not apply to a jump host, which is not `is_last`."""
    host, user, port = _split(address)
    if host.startswith("-"):
        raise TargetFault(f"{host} is no host name: it starts with a dash. Correct `host`, or the config's ProxyJump.")
    port = str(target.port) if is_last and target.port else port
    with _config_flags(target.ssh_config) as flags:
        arguments = [*flags, *(["-l", user] if user else []), *(["-p", port] if port else []), "--", host]
        config = HostConfig(host, await _ask_ssh(arguments))
        if is_last and target.identity_file:
            if not os.path.isfile(target.identity_file):
                raise TargetFault(f"There is no key {target.identity_file}. Correct `identity_file` in targets.toml.")
            config.identity_files = [target.identity_file]
        else:
            config.identity_files = await _key_files(config.values.get("identityfile", []), arguments)
        config.certificate_files = await _key_files(config.values.get("certificatefile", []), arguments)
    own = [target.known_hosts] if target.known_hosts and target.known_hosts != os.devnull else _own_known_hosts(config)
    config.known_hosts_files = [*own, *_paths(config.get("globalknownhostsfile"))]
    return config


async def printed_host_keys(config: HostConfig) -> str:
    """The output of the host's KnownHostsCommand, called as ssh calls it before it has seen a key."""
    if not (command := config.get("knownhostscommand")):
        return ""
    account = pwd.getpwuid(os.getuid())
    tokens = {"H": config.known_as, "I": "ORDER", "f": "NONE", "K": "NONE", "t": "NONE"}
    tokens |= {"d": account.pw_dir, "u": account.pw_name, "i": str(account.pw_uid)}
    try:
        words = [config.with_tokens(os.path.expandvars(word), **tokens) for word in shlex.split(command)]
        return await _output_of(words)
    except (OSError, ValueError) as error:
        raise TargetFault(
            f"The KnownHostsCommand of {config.alias} failed: {error}. Correct the ssh config."
        ) from error


def _split(address: str) -> tuple[str, str | None, str | None]:
    """The host, the user and the port."""
    if parts := _ADDRESS.fullmatch(address):
        return parts["bracketed"] or parts["host"], parts["user"], parts["port"]
    user, _, host = address.rpartition("@")  # IPv6, with no brackets
    return host, user, None


@contextlib.contextmanager
def _config_flags(named: str | None) -> Iterator[list[str]]:
    """ssh looks in the account's home folder. Where $HOME is another, as in many containers, a config there wins."""
    own = os.path.expanduser("~/.ssh/config")
    if named:
        yield ["-F", named]
    elif os.path.expanduser("~") == _account_home() or not os.path.isfile(own):
        yield []
    else:
        with tempfile.NamedTemporaryFile("w", prefix="rooflens-ssh-") as both:
            print(f'Include "{own}"\nInclude /etc/ssh/ssh_config', file=both, flush=True)  # -F leaves the system's out
            yield ["-F", both.name]


async def _ask_ssh(arguments: Sequence[str]) -> dict[str, list[str]]:
    try:
        printed = await _output_of(["ssh", "-G", "-T", *arguments])
    except FileNotFoundError as error:
        raise TargetFault(
            "There is no `ssh` on PATH, and Rooflens asks it for a host's settings. Install OpenSSH's client."
        ) from error
    except OSError as error:
        raise TargetFault(
            f"ssh cannot work out the settings for {arguments[-1]}: {error}. "
            f"Correct the ssh config until `ssh -G {shlex.quote(arguments[-1])}` works."
        ) from error
    values: dict[str, list[str]] = {}
    for keyword, _, value in (line.partition(" ") for line in printed.splitlines()):
        values.setdefault(keyword.lower(), []).append(value)
    if not values.keys() >= {"hostname", "port", "user"}:
        raise TargetFault("`ssh -G` printed no settings. Put OpenSSH's client, 6.8 or later, first on PATH.")
    return values


async def _output_of(command: Sequence[str]) -> str:
    """Raises an OSError with the program's complaint. Output goes to files, as a helper may keep a pipe open."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
        try:
            await asyncio.wait_for(process.wait(), PROGRAM_SECONDS)
        except asyncio.TimeoutError:
            raise OSError(f"it did not finish within {PROGRAM_SECONDS:g} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        wanted = errors if process.returncode else output
        wanted.seek(0)
        text = os.fsdecode(wanted.read())
    if process.returncode:
        raise OSError(" ".join(text.split())[-500:].rstrip(".") or f"it exited with status {process.returncode}")
    return text


async def _key_files(patterns: list[str], arguments: Sequence[str]) -> list[str]:
    """Those that exist. `ssh -G` leaves their tokens in, but expands the same ones in a control socket's path."""
    found = []
    for pattern in patterns:
        has_tokens = "%" in pattern or "${" in pattern
        found += (await _ask_ssh(["-S", pattern, *arguments]))["controlpath"] if has_tokens else [pattern]
    return [path for each in found for path in _in_both_homes(each) if os.path.isfile(path)]


def _own_known_hosts(config: HostConfig) -> list[str]:
    # /dev/null or none means "do not check", which Rooflens does not allow.
    paths = [path for path in _paths(config.get("userknownhostsfile")) if path != os.devnull] or _DEFAULT_KNOWN_HOSTS
    return [each for path in paths for each in _in_both_homes(path)]


def _paths(listed: str) -> list[str]:
    """`ssh -G` joins paths with spaces and quotes none, so a space may also be part of one. Both readings count."""
    whole = [path for path in re.split(r" (?=[/~])", listed) if path]
    return list(map(os.path.expanduser, dict.fromkeys([*whole, *filter(os.path.isfile, listed.split())])))


def _in_both_homes(path: str) -> list[str]:
    """A path in ~/.ssh, under $HOME and then under the account's home folder."""
    home = _account_home()
    path = re.sub(f"^{re.escape(home)}/(?=\\.ssh/)", "~/", path)
    if not path.startswith("~/"):
        return [os.path.expanduser(path)]
    return list(dict.fromkeys([os.path.expanduser(path), home + path[1:]]))


def _account_home() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir.rstrip("/")
    except KeyError:  # ssh then says that there is no such user
        return os.path.expanduser("~")
