"""One job at a time on a device, across editor windows, command lines and users."""

from __future__ import annotations

import contextlib
import fcntl
import os
import tempfile
import threading
from typing import TYPE_CHECKING

from rooflens.worker import lock_holder
from rooflens.worker.protocol import WAITING_FOR_DEVICE, Emit, Stage

if TYPE_CHECKING:
    from rooflens.worker.devices import Device

HOLDER_POLL_SECONDS = 1.0

_open_locks: set[DeviceLock] = set()


class DeviceLock:
    """Held until it is closed or the process ends, however it ends. It is an flock, so a crash cannot leave it held."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._path = ""
        self._descriptor: int | None = None
        self._is_held = False

    def move_to(self, device: Device) -> None:
        self.take(device.lock_name, str(device.torch_device))
        device.activate()

    def close(self) -> None:
        if self._is_held and self._descriptor is not None:
            lock_holder.remove_note(self._path)
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a child that native code forked shares the descriptor
        self.forget()

    def forget(self) -> None:
        """Closes this process's descriptor, and leaves the lock to any other that shares it."""
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor, self._is_held = None, False
        _open_locks.discard(self)

    def take(self, name: str, device: str) -> None:
        self.close()
        # Not TMPDIR, which an editor and a terminal may set differently.
        folder = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
        self._path = os.path.join(folder, f"rooflens-{name}.lock")
        self._descriptor = _open_lock_file(self._path)
        _open_locks.add(self)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._wait(self._descriptor, device)
            self._emit(Stage("starting"))  # the time-out runs again from here
        self._is_held = True
        lock_holder.leave_note(self._path)

    def _wait(self, descriptor: int, device: str) -> None:
        """Blocks, since a job that polled would never get in between another's. A thread names each new holder."""
        is_over = threading.Event()

        def announce(previous: str | None) -> str:
            holder = lock_holder.describe(self._path)
            if holder != previous and not is_over.is_set():
                self._emit(Stage(f"{WAITING_FOR_DEVICE} {device}: {holder}", waiting=True))
            return holder

        def follow(holder: str) -> None:
            while not is_over.wait(HOLDER_POLL_SECONDS):
                holder = announce(holder)

        follower = threading.Thread(target=follow, args=(announce(None),), daemon=True)
        follower.start()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        finally:
            is_over.set()
            follower.join()


def _open_lock_file(path: str) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)  # whatever the umask, other users must be able to lock it too
        return descriptor
    return os.open(path, flags)


def _forget_inherited_locks() -> None:
    """An flock lasts while any process has its descriptor, and a forked child may outlive the job."""
    for lock in list(_open_locks):
        lock.forget()


os.register_at_fork(after_in_child=_forget_inherited_locks)
