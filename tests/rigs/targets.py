"""Real machines to be targets, all on loopback: OpenSSH's sshd, a one-node Slurm, and a link that can fail."""

import contextlib
import getpass
import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

import psutil

from rigs.kernels import kernel
from rigs.lsp import is_running, wait_for
from rooflens.targets.definitions import Definitions
from rooflens.targets.target import LOCAL, Target

HERE = Target(LOCAL, sys.executable)


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    assert found, f"{name} is not installed. Run scripts/install-servers.sh."
    return found


def bare_python(folder, torch=True):
    """It sees torch, but not the editable Rooflens: .pth files do not nest."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    if torch:
        (packages / "torch.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    assert subprocess.run([python, "-I", "-c", "import rooflens"], capture_output=True).returncode == 1
    return str(python)


def new_key(path, passphrase=""):
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def stop(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Sshd:
    def __init__(self, folder, key=None, settings=""):
        folder.mkdir(parents=True, exist_ok=True)
        self.home, self.port = folder / "home", free_port()
        self.home.mkdir()
        self.key, host_key = key or new_key(folder / "user"), new_key(folder / "host")
        self.public = " ".join(host_key.with_suffix(".pub").read_text().split()[:2])
        self.authorized = shutil.copy(f"{self.key}.pub", folder / "authorized")
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(self.known_as(self.port))
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1\nPort {self.port}\nHostKey {host_key}\nAuthorizedKeysFile {self.authorized}\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PermitRootLogin prohibit-password\nSetEnv HOME={self.home} CUDA_VISIBLE_DEVICES=\n{settings}"
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.log = folder / "log"
        self.process = subprocess.Popen([program("sshd"), "-D", "-E", self.log, "-f", folder / "config"])
        wait_for(lambda: self.log.exists() and "listening" in self.log.read_text(), 10)

    def known_as(self, port):
        return f"[127.0.0.1]:{port} {self.public}\n"

    def target(self, python, name="box", port=None, **more):
        if port:
            self.known_hosts.write_text(self.known_hosts.read_text() + self.known_as(port))
        keys = {"identity_file": str(self.key), "known_hosts": str(self.known_hosts), "ssh_config": os.devnull}
        return Target(name, python, f"{getpass.getuser()}@127.0.0.1", port or self.port, **{**keys, **more})

    def stanza(self, alias, *more):
        lines = [f"Host {alias}", "HostName 127.0.0.1", f"Port {self.port}", f"IdentityFile {self.key}"]
        return "\n  ".join([*lines, f"UserKnownHostsFile {self.known_hosts}", *more]) + "\n"

    def close(self):
        stop(self.process)


class Slurm:
    """In a network namespace of its own, since its daemons listen on every address."""

    def __init__(self, folder):
        for name in ("state", "spool"):
            (folder / name).mkdir(parents=True)
        (key := folder / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        host, config = socket.gethostname().split(".")[0], folder / "slurm.conf"
        config.write_text(
            f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={folder}/munge\n"
            f"StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool\nSlurmctldPidFile={folder}/ctld.pid\n"
            f"SlurmdPidFile={folder}/d.pid\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\n"
            f"ReturnToService=2\nSchedulerParameters=sched_min_interval=0\nNodeName={host} NodeAddr=127.0.0.1 CPUs=1\n"
            "PartitionName=p Nodes=ALL Default=YES State=UP OverSubscribe=YES\n"
        )
        script = f"""
            ip link set lo up; ip addr add 127.0.0.2/8 dev lo
            {program("munged")} -F -f --key-file={key} --socket={folder}/munge --pid-file={folder}/munge.pid --seed-file={folder}/seed &
            until [ -S {folder}/munge ]; do sleep 0.05; done
            {program("slurmctld")} -D & sleep 0.5; {program("slurmd")} -D & wait
        """
        with open(folder / "log", "w") as log:
            command, env = ["unshare", "--net", "sh", "-c", script], {**os.environ, "SLURM_CONF": str(config)}
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        self.inside = ("nsenter", "--target", str(self.process.pid), "--net", "env", f"SLURM_CONF={config}")
        self.srun = (*self.inside, program("srun"))
        wait_for(lambda: "slurmd started" in (folder / "log").read_text() or self.process.poll(), 30)
        assert self.process.poll() is None, f"Slurm needs root. {(folder / 'log').read_text()}"
        wait_for(lambda: self.ask("sinfo", "-ho", "%t") == ["idle"], 30)

    def ask(self, *command):
        return subprocess.run([*self.inside, *command], capture_output=True, text=True).stdout.split()

    def jobs(self):
        return sorted(self.ask("squeue", "-ho", "%T"))

    def close(self):
        self.ask("scancel", "--signal=KILL", "--partition=p")
        stop(self.process)


class Relay:
    """Carries TCP to a port, each way `delay` seconds late, until it is cut or made silent."""

    def __init__(self, port, delay=0.0):
        self.delay, self.sent, self.received = delay, 0, 0
        self._to, self._sockets, self._silent = port, [], set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """The links that there are lose all their data, and never close."""
        self._silent.update(self._sockets)

    def cut(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._server)
        self.cut()
        for each in self._sockets:
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._server.accept()[0], socket.create_connection(("127.0.0.1", self._to))
                self._sockets += [near, far]
                for source, sink, counter in ((near, far, "sent"), (far, near, "received")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    on_the_way = queue.SimpleQueue()
                    threading.Thread(target=self._take, args=(source, on_the_way, counter), daemon=True).start()
                    threading.Thread(target=self._give, args=(sink, on_the_way), daemon=True).start()

    def _take(self, source, on_the_way, counter):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                setattr(self, counter, getattr(self, counter) + len(data))
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put((0, b""))

    def _give(self, sink, on_the_way):
        with contextlib.suppress(OSError):
            while (next_ := on_the_way.get())[1]:
                time.sleep(max(next_[0] - time.monotonic(), 0))
                if sink not in self._silent:
                    sink.sendall(next_[1])
            if sink not in self._silent:
                sink.shutdown(socket.SHUT_WR)


class Hang:
    """A kernel that never returns, with a child. It says who they are through a file, as loopback allows."""

    def __init__(self, folder):
        self._file = folder / "pids"
        record = f"open({str(self._file)!r}, 'w').write(f'{{os.getppid()}} {{os.getpid()}} {{child.pid}}\\n')"
        self.text = kernel(
            "0", f"import subprocess\nchild = subprocess.Popen(['sleep', '600'])\n{record}\ntime.sleep(600)"
        )

    def started(self):
        """The worker, the job and its child."""
        wait_for(lambda: self._file.exists() and self._file.read_text().endswith("\n"))
        return list(map(int, self._file.read_text().split()))


def gone(pids):
    return wait_for(lambda: not any(map(is_running, pids)), 30)


def write_targets(home, *targets):
    """As targets.toml in that folder."""
    home.mkdir(exist_ok=True)
    (home / "targets.toml").unlink(missing_ok=True)
    for target in targets:
        table = {key: value for key, value in vars(target).items() if key not in ("name", "worker")}
        Definitions(home / "targets.toml").add(target.name, table)


def main():
    """For the editor's tests: an sshd until the input ends."""
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Sshd(Path(name))) as server:
        stanza = server.stanza("gpu-box").replace(f"UserKnownHostsFile {server.known_hosts}", "")
        print(json.dumps({"config": stanza, "python": bare_python(Path(name, "venv"))}), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
