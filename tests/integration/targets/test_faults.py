"""Each way for a target to fail names its step and a remedy, stores nothing, and leaves nothing running."""

import contextlib
import os
import pty
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from rigs.kernels import kernel
from rigs.lsp import PATIENCE, VSCODE_LIKE, is_running, wait_for
from rigs.service import transact
from rigs.targets import Hang, Relay, Sshd, bare_python, free_port, gone, new_key, program, stop, write_targets
from rigs.versions import write
from rooflens.errors import CannotRun
from rooflens.model.targets import CheckResponse
from rooflens.service import targets
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions
from rooflens.store import runs
from rooflens.targets.pool import Pool
from rooflens.targets.target import Target
from rooflens.worker import protocol

UNTIMED = kernel("0", "return x")


@pytest.fixture
def box(sshd, remote_python):
    return partial(sshd.target, remote_python)


async def on(target, work, consent=None):
    pool = Pool(consent)
    try:
        return await work(Runner(pool, JobOptions(target, None, 60)))
    finally:
        await pool.close()


async def reaches(target, consent=None):
    return (await on(target, Runner.survey, consent)).devices[-1].kind == "cpu"


async def failed_step(target):
    answer = CheckResponse()
    with pytest.raises(CannotRun) as caught:
        await on(target, partial(targets.take_steps, answer))
    outcomes = [step.ok for step in answer.steps]
    at = outcomes.index(False)
    assert all(outcomes[:at]) and set(outcomes[at + 1 :]) <= {None}
    return f"{answer.steps[at].name} | {caught.value}"


def on_a_full_disk(folder, size="16k"):
    folder.mkdir()
    return ("unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', str(folder))


async def test_a_refused_login(box, tmp_path):
    said = await failed_step(box(identity_file=str(new_key(tmp_path / "stranger"))))
    assert said.startswith("connection | box: Logging in to") and "was refused" in said and "identity_file" in said


async def test_a_host_that_is_not_there_or_never_answers(box, sshd, tmp_path):
    said = await failed_step(box(port=free_port()))
    assert said.startswith("connection | box: Connecting to") and "Connection refused. Check the host" in said
    with socket.create_server(("127.0.0.1", 0)) as mute:
        (config := tmp_path / "config").write_text(
            f"Host gate\nHostName 127.0.0.1\nPort {mute.getsockname()[1]}\n" + sshd.stanza("inner", "ProxyJump gate")
        )
        said = await failed_step(Target("far", "python3", "inner", ssh_config=str(config), heartbeat=0.1))
    assert "the jump host gate" in said and "did not answer within" in said


async def test_a_missing_interpreter_torch_launcher_or_setup(box, tmp_path):
    said = await failed_step(replace(box(), python="/no/$(such) python"))
    assert said.startswith("python | box: There is no interpreter /no/$(such) python") and "targets.toml" in said
    said = await failed_step(replace(box(), python=bare_python(tmp_path / "bare", torch=False)))
    assert said.startswith("torch | box: ") and "-m pip install torch" in said and "under [box]" in said
    said = await failed_step(box(launcher=("no-such-launcher", "-x")))
    assert said.startswith("launcher | box: The launcher no-such-launcher") and "not found" in said
    said = await failed_step(box(setup="source /no/such/activate"))
    assert said.startswith("setup | box: The `setup` line failed") and "/no/such/activate" in said


async def test_a_launcher_that_slurm_refuses(slurm, remote_python):
    said = await failed_step(Target("cluster", remote_python, launcher=(*slurm.srun, "--partition=none")))
    assert said.startswith("launcher | cluster: ") and "invalid partition" in said.lower()


async def test_a_full_temporary_folder(box, tmp_path):
    said = await failed_step(box(launcher=on_a_full_disk(tmp_path / "tmp"), setup=f"export TMPDIR={tmp_path}/tmp"))
    assert "No space left on device" in said and "TMPDIR" in said


def test_a_full_cache(box, bench, tmp_path):
    bench.target = box(launcher=on_a_full_disk(tmp_path / "cache", "64k"), cache=f"{tmp_path}/cache", idle=2)
    write(tmp_path, {"big.bin": os.urandom(1 << 20)})
    bench.include = ("big.bin",)
    with pytest.raises(CannotRun, match=r"box: Sending files failed: .*No space left.*`cache` in targets.toml"):
        bench(UNTIMED)
    assert transact(partial(runs.latest, path=str(tmp_path / "k.py"))) == []
    bench.include = ()
    assert bench(UNTIMED).status == "ok"  # on the same worker, and no part of the big file is left


@pytest.mark.parametrize(
    ("fault", "through_ssh_itself"), [(Relay.cut, False), (Relay.silence, False), (Relay.silence, True)]
)
def test_a_link_lost_in_mid_run(connect, home, sshd, box, tmp_path, fault, through_ssh_itself):
    with contextlib.closing(Relay(sshd.port)) as link:
        target = box(port=link.port, heartbeat=0.4)
        if through_ssh_itself:
            flags = ("-F", os.devnull, "-i", target.identity_file, "-o", f"UserKnownHostsFile={target.known_hosts}")
            target = Target(
                "box", target.python, launcher=("ssh", *flags, "-p", str(link.port), "127.0.0.1"), heartbeat=0.4
            )
        write_targets(home, target)
        client, hang, file = connect(settings=lambda uri: {"target": "box"}), Hang(tmp_path), tmp_path / "k.py"
        file.write_text(hang.text)
        running = client.execute("rooflens.bench", {"uri": file.as_uri()})
        processes = hang.started()
        wait_for(lambda: "first call" in " ".join(client.progress()))  # it has come through the link
        fault(link)
        answer = running.result(PATIENCE)
        assert answer["results"] == [] and answer["error"].startswith("box: The link was lost (first call)")
        assert "Run it again" in answer["error"] and gone(processes)
        assert transact(partial(runs.latest, path=str(file))) == []
        if fault is Relay.cut:
            assert client.answer("hardware", action="attrs", show=False)["devices"]


async def test_a_link_that_went_while_idle_is_made_again_unnoticed(sshd, box):
    async def twice(runner):
        await runner.survey()
        link.silence()
        return await runner.survey()

    with contextlib.closing(Relay(sshd.port)) as link:
        assert (await on(box(port=link.port, heartbeat=0.2), twice)).devices


def test_the_editor_dying_ends_the_job_there(connect, home, box, tmp_path):
    write_targets(home, box(launcher=("env", "A=1")))
    client, hang = connect(), Hang(tmp_path)
    (tmp_path / "k.py").write_text(hang.text)
    client.execute("rooflens.bench", {"uri": (tmp_path / "k.py").as_uri(), "target": "box"})
    processes = hang.started()
    client.process.kill()
    client.process.wait()
    assert gone(processes)


async def test_a_queue_is_progress_and_no_time_out_and_an_idle_worker_leaves(connect, home, slurm, box, tmp_path):
    write_targets(home, box("cluster", launcher=slurm.srun, idle=1))
    wait_for(lambda: slurm.jobs() == [])
    other = subprocess.Popen([*slurm.srun, "cat"], stdin=subprocess.PIPE)
    try:
        wait_for(lambda: slurm.jobs() == ["RUNNING"])
        client, file = connect(settings=lambda uri: {"target": "cluster", "timeout": 2}), tmp_path / "k.py"
        file.write_text(UNTIMED)
        client.open(file)
        (status,) = wait_for(lambda: client.received("rooflens/status"))
        assert (status["state"], status["targets"]) == ("idle", ["cluster"])  # opening a file takes no allocation

        running = client.click(file)
        wait_for(lambda: slurm.jobs() == ["PENDING", "RUNNING"])
        client.answer("cancel")
        assert running.result(PATIENCE)["cancelled"] and wait_for(lambda: slurm.jobs() == ["RUNNING"], 20)

        client.notifications.clear()
        running = client.click(file)
        wait_for(lambda: any("cluster: k: in the queue" in message for message in client.progress()))
        with pytest.raises(TimeoutError):
            running.result(2.5)
        other.stdin.close()
        assert running.result(PATIENCE)["results"][0]["status"] == "ok"
        wait_for(lambda: slurm.jobs() == [], 30)
        assert is_running(client.process.pid)
    finally:
        stop(other)


class TestHostKeys:
    def test_the_editor_shows_an_unknown_key_and_remembers_only_a_yes(self, connect, home, sshd, box, tmp_path):
        write_targets(home, box(known_hosts=str(known := tmp_path / "ssh/known_hosts")))
        client = connect(capabilities={**VSCODE_LIKE, "window": {"showMessage": {"messageActionItem": {}}}})
        ask = partial(client.answer, "hardware", action="attrs", target="box", show=False)
        assert fingerprint(sshd) in ask()["error"] and not known.exists()
        client.choose = lambda question: question["actions"][0]
        assert ask()["error"] is None and known.read_text() == sshd.known_as(sshd.port)
        assert [fingerprint(sshd) in each["message"] for each in client.received("window/showMessageRequest")] == [
            True
        ] * 2

    def test_a_terminal_asks_and_a_script_must_give_the_fingerprint(self, cli, home, sshd, box, tmp_path):
        known = tmp_path / "known_hosts"
        write_targets(home, replace(box(known_hosts=str(known)), python="/none"))
        done = cli("targets", "check", "box", "--json", "--trust", "SHA256:another", stdin=subprocess.DEVNULL)
        assert done.returncode == 2 and f"--trust {fingerprint(sshd)}" in done.json["error"] and not known.exists()
        assert cli("targets", "check", "box", "--json", "--trust", fingerprint(sshd)).json["steps"][0]["ok"]
        known.unlink()
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "rooflens", "hardware", "--target", "box"]
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs), open(ours, "r+b", 0) as terminal:
            os.close(theirs)
            shown = b""
            while b"[yes/no]" not in shown:
                shown += terminal.read(1024)
            terminal.write(b"yes\n")
            wait_for(known.exists)
        assert fingerprint(sshd) in shown.decode()

    @pytest.mark.parametrize("kind", ["ed25519", "rsa"])
    async def test_a_changed_key_is_refused_whatever_the_user_says(self, sshd, box, tmp_path, kind):
        subprocess.run(["ssh-keygen", "-q", "-t", kind, "-b", "2048", "-N", "", "-f", tmp_path / "old"], check=True)
        (known := tmp_path / "known").write_text(f"junk\n[127.0.0.1]:{sshd.port} {(tmp_path / 'old.pub').read_text()}")
        with pytest.raises(CannotRun, match=f"has changed, so the connection is refused.*ssh-keygen -R .* -f {known}"):
            await reaches(box(known_hosts=str(known)), agree)

    @pytest.mark.parametrize("nowhere", ["none", os.devnull])
    async def test_no_config_turns_checking_off(self, sshd, remote_python, tmp_path, monkeypatch, nowhere):
        monkeypatch.setenv("HOME", str(tmp_path))
        write(
            tmp_path, {".ssh/config": f"StrictHostKeyChecking no\nUserKnownHostsFile {nowhere}\n{sshd.stanza('pod')}"}
        )
        with pytest.raises(CannotRun, match="is not known"):
            await reaches(Target("pod", remote_python, "pod"))

    async def test_a_jump_host_is_checked_too_and_hashed_entries_count(self, sshd, remote_python, tmp_path):
        with contextlib.closing(Sshd(tmp_path / "gate")) as gate:
            (config := tmp_path / "config").write_text(gate.stanza("gate") + sshd.stanza("inner", "ProxyJump gate"))
            target = Target("far", remote_python, "inner", ssh_config=str(config))
            gate.known_hosts.write_text("")
            with pytest.raises(CannotRun, match=f"{gate.port} is not known"):
                await reaches(target)
            assert await reaches(target, agree)
            subprocess.run(["ssh-keygen", "-H", "-f", gate.known_hosts], check=True, capture_output=True)
            assert gate.known_hosts.read_text().startswith("|1|") and await reaches(target)


async def test_a_key_with_a_passphrase_comes_from_the_agent(sshd, box, remote_python, tmp_path, monkeypatch):
    key, agent_socket = new_key(tmp_path / "key"), tmp_path / "agent"
    with open(sshd.authorized, "a") as authorized:
        authorized.write(key.with_suffix(".pub").read_text())
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent_socket))
    agent = subprocess.Popen([program("ssh-agent"), "-D", "-a", agent_socket], stdout=subprocess.DEVNULL)
    try:
        wait_for(agent_socket.exists)
        subprocess.run(["ssh-add", "-q", key], check=True)
        subprocess.run(["ssh-keygen", "-q", "-p", "-N", "passphrase", "-f", key], check=True, capture_output=True)
        stanza = sshd.stanza("box", "IdentitiesOnly yes", "IdentityFile ~/.ssh/not-there").replace(
            str(sshd.key), str(key)
        )
        (config := tmp_path / "config").write_text(stanza)
        assert await reaches(Target("box", remote_python, "box", ssh_config=str(config)))
        assert await reaches(box(identity_file=str(key)))
        lenient = sshd.stanza("box", "IdentityAgent SSH_AUTH_SOCK", "CertificateFile /none", "HostKeyAlias pod")
        (known := tmp_path / "known").write_text(f"pod {sshd.public}\n")
        config.write_text(lenient.replace(str(sshd.key), f"{key}.pub").replace(str(sshd.known_hosts), str(known)))
        assert await reaches(Target("box", remote_python, "box", ssh_config=str(config)))
    finally:
        stop(agent)
    assert "ssh-add" in await failed_step(box(identity_file=str(key)))


async def test_a_login_script_that_prints_and_reads_and_a_python_that_only_setup_finds(
    sshd, box, remote_python, tmp_path
):
    write(sshd.home, {".bashrc": "echo Welcome; printf 'no newline'; echo warning >&2\n"})
    write(tmp_path, {"activate": f"read -r ignored\nexport PATH={os.path.dirname(remote_python)}:$PATH\necho active\n"})
    try:
        target = replace(box(setup=f"source {tmp_path}/activate"), python="python")
        found = await on(target, lambda runner: runner.ask(protocol.FindToolsJob(), protocol.InstalledTools))
    finally:
        (sshd.home / ".bashrc").unlink()
    assert found.python.path == remote_python


async def agree(host):
    return True


def fingerprint(server):
    listed = subprocess.run(["ssh-keygen", "-lf", "-"], input=server.public, capture_output=True, text=True)
    return listed.stdout.split()[1]
