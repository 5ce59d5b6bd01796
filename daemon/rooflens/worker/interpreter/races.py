"""Finds programs of one launch that touch the same memory with nothing to order them.

The interpreter runs programs one after another, so a race never shows in the result.
"""

from __future__ import annotations

import numpy as np

from rooflens.worker.interpreter.accesses import Access, Buffer, Inspector, stack
from rooflens.worker.interpreter.floats import Array
from rooflens.worker.protocol import Hazard

_SEVERAL = -1
_DOES = {"load": "reads", "store": "writes", "atomic": "atomically updates"}


class _History:
    """For each element of a buffer, the last program to do each thing to it. Zero is none."""

    def __init__(self, count: int) -> None:
        self.read, self.stored, self.changed, self.updated = (np.zeros(count, np.int32) for _ in range(4))


class Races(Inspector):
    def __init__(self) -> None:
        super().__init__()
        self._histories: dict[tuple[int, int], _History] = {}
        # For each program, where it did what a lock or a counter of arrivals needs.
        self._signals: dict[int, set[int]] = {}

    def end_launch(self) -> None:
        self._histories, self._signals = {}, {}

    def access(self, access: Access) -> None:
        buffer = self.launch.buffer_at(int(access.addresses[0]))
        if (
            self.hazards
            or buffer is None
            or not buffer.start <= access.addresses.min() <= access.addresses.max() < buffer.end
        ):
            return
        key = buffer.start, access.itemsize
        if key not in self._histories:
            self._histories[key] = _History((buffer.end - buffer.start) // access.itemsize + 1)
        if not access.is_signal:
            self._record(access, buffer, self._histories[key])
        if access.is_signal or (access.verb == "atomic" and access.addresses.size == 1):
            self._signals.setdefault(self.launch.program, set()).add(int(access.addresses[0]))

    def _record(self, access: Access, buffer: Buffer, history: _History) -> None:
        program, at = self.launch.program, ((access.addresses - buffer.start) // access.itemsize).astype(np.int64)
        if access.verb == "load":
            self._check(access, buffer, {"writes": history.changed[at], "atomically updates": history.updated[at]})
            history.read[at] = _with(history.read[at], program)
        elif access.verb == "atomic":
            self._check(access, buffer, {"writes": history.stored[at]})
            history.updated[at] = _with(history.updated[at], program)
        else:
            # Storing the value that is already there gives the same result in any order.
            changing = at[access.contents() != access.stored]
            earlier = {"writes": history.stored, "reads": history.read, "atomically updates": history.updated}
            self._check(access, buffer, {verb: programs[changing] for verb, programs in earlier.items()})
            history.stored[at] = program
            history.changed[at[history.changed[at] != 0]] = program
            history.changed[changing] = program

    def _check(self, access: Access, buffer: Buffer, earlier: dict[str, Array]) -> None:
        launch = self.launch
        for did, programs in earlier.items():
            others = programs[(programs != 0) & (programs != launch.program)]
            if others.size and not self.hazards and not self._may_be_ordered(access, int(others[0])):
                message = (
                    f"In {launch.kernel}, one program {_DOES[access.verb]} elements of {buffer.name} that another "
                    f"{did}, and nothing orders the two. A GPU runs them at once, so the result can vary. "
                    "Use an atomic, give each program its own elements, or split the launch in two."
                )
                self.hazards.append(Hazard("race", f"programs race on {buffer.name}", message, stack()))

    def _may_be_ordered(self, access: Access, other: int) -> bool:
        """Whether both programs have signalled. Such a protocol is not checked, so that no sound lock is accused."""
        own = self._signals.get(self.launch.program, set())
        if access.verb != "store":  # adding to a total does not wait for the others to
            own = own - {int(access.addresses[0])}
        return bool(own) and (other in self._signals or (other == _SEVERAL and len(self._signals) > 1))


def _with(programs: Array, program: int) -> Array:
    return np.where((programs == 0) | (programs == program), program, _SEVERAL)
