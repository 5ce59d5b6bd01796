"""An ssh config that `ssh` accepts reaches the host, and a changed host key always reads as changed."""

import contextlib
import getpass
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from rigs.lsp import wait_for
from rigs.targets import Sshd, gone, new_key, program, stop, write_targets
from rigs.versions import write
from rooflens.errors import TargetFault
from rooflens.targets.ssh import transport
from rooflens.targets.target import Target

# Carries its input and output to a port. With a third argument it passes the socket instead, as ProxyUseFdpass asks.
PROXY = f"""#!{sys.executable} -IS
import os, select, socket, sys
print(os.getpid(), file=open(sys.argv[0] + ".pid", "w"), flush=True)
print("proxy: connecting", file=sys.stderr, flush=True)
far = socket.create_connection((sys.argv[1], sys.argv[2]))
if sys.argv[3:]:
    sys.exit(socket.send_fds(socket.socket(fileno=1), [b"0"], [far.fileno()]) - 1)
while True:
    source = select.select([0, far.fileno()], [], [])[0][0]
    os.write(1 if source else far.fileno(), os.read(source, 4096) or sys.exit())
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It also accepts keys that `server.authority` has signed, and variables named LAB_*."""
    folder = tmp_path_factory.mktemp("server")
    authority = new_key(folder / "authority")
    with contextlib.closing(Sshd(folder, settings=f"TrustedUserCAKeys {authority}.pub\nAcceptEnv LAB_*\n")) as sshd:
        sshd.authority = authority
        yield sshd


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", "/bin/sh")
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    write(tmp_path, {"proxy": PROXY})
    (tmp_path / "proxy").chmod(0o700)


@pytest.fixture
def log_in(tmp_path):
    """Returns what a shell line prints on the host."""

    async def log_in(config, host="box", line="echo reached", consent=None, **fields):
        write(tmp_path, {"config": config})
        target = Target("box", "none", host, ssh_config=str(tmp_path / "config"), setup=f"{line}; exit")
        link = await transport.start(replace(target, **fields), consent)
        try:
            return (await link.stderr.read()).decode().strip()
        finally:
            await link.close(1)

    return log_in


@pytest.fixture
def agent(tmp_path):
    """An ssh-agent that no variable names. Returns a function that moves a key into it."""
    path = tmp_path / "agent-127.0.0.1"
    process = subprocess.Popen([program("ssh-agent"), "-D", "-a", path], stdout=subprocess.DEVNULL)
    wait_for(path.exists)

    def add(key):
        subprocess.run(["ssh-add", "-q", key], env=add.env, check=True)
        key.unlink()

    add.env = {**os.environ, "SSH_AUTH_SOCK": str(path)}
    yield add
    stop(process)


async def agree(host):
    return True


def without(keyword, stanza):
    return "".join(line for line in stanza.splitlines(keepends=True) if keyword not in line)


@pytest.mark.parametrize(
    "lines",
    [
        ["ProxyCommand ~/proxy %h %p"],
        ['ProxyCommand "$HOME"/proxy $(echo %h) %p 2>>$HOME/%n-100%%'],
        ["ProxyCommand ~/proxy %h %p pass", "ProxyUseFdpass yes"],
        ["ProxyCommand ~/proxy %h %p", "\nHost *\nProxyJump 127.0.0.1:1"],
    ],
)
async def test_a_proxy_command_runs_in_a_shell_may_print_and_ends_with_the_link(server, log_in, tmp_path, lines):
    assert await log_in(server.stanza("box", *lines)) == "reached"
    assert gone([int((tmp_path / "proxy.pid").read_text())])


async def test_a_proxy_command_that_fails_is_quoted(server, log_in):
    with pytest.raises(TargetFault, match=r"Check its ProxyCommand.*It said: token expired"):
        await log_in(server.stanza("box", "ProxyCommand sh -c 'echo token $0 >&2' expired"))


async def test_match_include_tokens_and_variables(server, log_in, tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_SENT", "sent")
    write(tmp_path, {f"keys/{getpass.getuser()}@127.0.0.1": server.key.read_text()})
    included = (
        f"Match final host 127.0.0.1\nIdentityFile ${{HOME}}/keys/%r@%h\nUserKnownHostsFile {server.known_hosts}\n"
    )
    write(tmp_path, {"more/a.conf": included})
    config = f"""
        Include {tmp_path}/more/*.conf
        Match exec false
          Port 1
        Match originalhost box exec "test %n = box"
          HostName 127.0.0.1
          Port {server.port}
          SetEnv LAB_SET="a b"
          SendEnv LAB_SE?T
          Ciphers aes256-ctr
          Compression yes
          RemoteCommand tmux attach
          RequestTTY force
    """
    assert await log_in(config, line="echo $LAB_SET, $LAB_SENT") == "a b, sent"


async def test_each_jump_host_has_its_own_settings(server, sshd, log_in, tmp_path):
    config = (
        server.stanza("outer", "ProxyCommand ~/proxy %h %p")
        + sshd.stanza("middle", "ProxyCommand false")  # the list overrides it
        + server.stanza("before-box", "ProxyJump outer,middle")
        + sshd.stanza("box", "ProxyJump before-%n")
    )
    before = [each.log.read_text().count("Accepted") for each in (server, sshd)]
    assert await log_in(config, line="echo $HOME") == str(sshd.home)
    assert [each.log.read_text().count("Accepted") - 2 for each in (server, sshd)] == before
    with pytest.raises(TargetFault, match="circle"):
        await log_in(sshd.stanza("box", "ProxyJump gate") + server.stanza("gate", "ProxyJump box"))


async def test_a_certificate_goes_with_a_key_in_the_agent(server, log_in, agent, tmp_path):
    agent(key := new_key(tmp_path / "key"))
    subprocess.run(["ssh-keygen", "-q", "-s", server.authority, "-I", "me", "-n", getpass.getuser(), key], check=True)
    (tmp_path / "key-cert.pub").rename(tmp_path / "signed")
    stanza = without("IdentityFile", server.stanza("box", f"IdentityAgent {tmp_path}/agent-%h"))
    assert await log_in(f"{stanza}CertificateFile {tmp_path}/signed") == "reached"
    with pytest.raises(TargetFault, match="was refused"):
        await log_in(stanza)


async def test_identities_only_and_an_agent_with_more_keys_than_the_server_tries(server, log_in, agent, tmp_path):
    write(tmp_path, {"right": server.key.read_text()})
    (tmp_path / "right").chmod(0o600)
    for key in [*(new_key(tmp_path / f"wrong{n}") for n in range(7)), tmp_path / "right"]:
        agent(key)
    stanza = without("IdentityFile", server.stanza("box", f"IdentityAgent {tmp_path}/agent-%h"))
    assert await log_in(f"{stanza}IdentityFile {server.key}.pub") == "reached"
    with pytest.raises(TargetFault, match="was refused"):
        await log_in(f"IdentityAgent none\n{stanza}IdentityFile {server.key}.pub")
    subprocess.run(["ssh-add", "-qd", *tmp_path.glob("wrong[1-6].pub")], env=agent.env, check=True)
    assert await log_in(stanza) == "reached"
    with pytest.raises(TargetFault, match="was refused"):
        await log_in(f"{stanza}IdentitiesOnly yes\nIdentityFile {tmp_path}/wrong0.pub")


@pytest.mark.parametrize(
    ("lines", "file", "name"),
    [
        ("UserKnownHostsFile {0}/known-%h", "known-127.0.0.1", None),
        ("UserKnownHostsFile {0}/first {0}/second", "second", None),
        ('UserKnownHostsFile {0}/first "{0}/my hosts"', "my hosts", None),
        ("UserKnownHostsFile {0}/first\nGlobalKnownHostsFile {0}/global", "global", None),
        ("UserKnownHostsFile {0}/known-%k\nHostKeyAlias pod", "known-pod", "pod"),
        ("UserKnownHostsFile {0}/first\nKnownHostsCommand /bin/cat {0}/%n-hosts", "box-hosts", None),
        ("", ".ssh/known_hosts", None),
    ],
)
async def test_a_key_is_known_or_changed_wherever_the_config_keeps_it(
    server, sshd, log_in, tmp_path, lines, file, name
):
    config = without("UserKnownHostsFile", server.stanza("box")) + lines.format(tmp_path)
    name = name or f"[127.0.0.1]:{server.port}"
    write(tmp_path, {file: f"{name} {server.public}\n"})
    assert await log_in(config) == "reached"
    write(tmp_path, {file: f"{name} {sshd.public}\n"})
    with pytest.raises(TargetFault, match="has changed, so the connection is refused"):
        await log_in(config, consent=agree)


async def test_a_new_key_is_added_where_ssh_finds_it(server, log_in, tmp_path):
    config = without("UserKnownHostsFile", server.stanza("box")) + f"UserKnownHostsFile {tmp_path}/hosts/%h\n"
    assert await log_in(config + "ProxyCommand ~/proxy %h %p", consent=agree) == "reached"
    subprocess.run(["ssh", "-F", tmp_path / "config", "-o", "StrictHostKeyChecking=yes", "box", "true"], check=True)


async def test_mistakes_name_their_cause(server, log_in, tmp_path, monkeypatch):
    with pytest.raises(TargetFault, match=r"ssh cannot work out .* line 1: Bad configuration option: hots.*ssh -G box"):
        await log_in("Hots box")
    with pytest.raises(TargetFault, match="There is no key /none"):
        await log_in(server.stanza("box"), identity_file="/none")
    for host in ("-V", "me@-V", "[-V]:22"):
        with pytest.raises(TargetFault, match="-V is no host name"):
            await log_in("", host)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TargetFault, match=r"no `ssh` on PATH.*Install OpenSSH"):
        await log_in(server.stanza("box"))


def test_the_systems_config_is_read_after_the_users(server, home, tmp_path):
    """The command sees its own /etc/ssh/ssh_config, in a private mount namespace."""
    system = server.stanza("box").replace(f"Port {server.port}", "Port 1")
    write(tmp_path, {"system": system, ".ssh/config": f"Host box\nPort {server.port}\n"})
    write_targets(home, Target("box", sys.executable, "box", cache=str(tmp_path / "cache")))
    mounted = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount --bind "$0" /etc/ssh/ssh_config && exec "$@"',
        tmp_path / "system",
    ]
    command = [sys.executable, "-m", "rooflens", "hardware", "attrs", "--target", "box"]
    done = subprocess.run([*mounted, *command], capture_output=True, text=True)
    assert done.returncode == 0 and "cpu" in done.stdout, done.stderr
