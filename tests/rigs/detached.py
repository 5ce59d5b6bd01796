"""Kernels whose children leave the job's process group and session, in each of the usual ways."""

from rigs.kernels import kernel
from rigs.lsp import wait_for

# Each child adds its id to a file, and then sleeps.
SETUP = """
import ctypes, multiprocessing, subprocess

def record(pid):
    with open({file!r}, "a") as file:
        file.write(f"{{pid}}\\n")

def stay():
    os.setsid()
    record(os.getpid())
    time.sleep(600)
    os._exit(0)

def forked():
    os.fork() or stay()

def forked_twice():
    if (pid := os.fork()) == 0:
        os._exit(0) if os.fork() else stay()
    os.waitpid(pid, 0)

def forked_natively():
    ctypes.PyDLL(None).fork() or stay()

def through_multiprocessing():
    multiprocessing.get_context("fork").Process(target=stay).start()

def with_no_environment():
    record(subprocess.Popen(["/bin/sleep", "600"], env={{}}, start_new_session=True).pid)

def recorded():
    with open({file!r}) as file:
        return len(file.readlines())

if not recorded():
    record(os.getppid())
    record(os.getpid())
    for way in [{ways}]:
        way()
while recorded() < {count}:
    time.sleep(0.005)
"""
WAYS = ("forked", "forked_twice", "forked_natively", "through_multiprocessing", "with_no_environment")


class Detaching:
    """The children start as the file loads, which is under the device's lock."""

    def __init__(self, folder, body="return x + x", ways=WAYS):
        self._file, self._count = folder / "detached", len(ways) + 2
        self._file.write_text("")
        setup = SETUP.format(file=str(self._file), ways=", ".join(ways), count=self._count)
        self.text = kernel("randn(8)", body, "return x * 2", setup=setup)

    def started(self):
        """The supervisor, the job and its children."""
        wait_for(lambda: self._file.read_text().count("\n") == self._count)
        return list(map(int, self._file.read_text().split()))
