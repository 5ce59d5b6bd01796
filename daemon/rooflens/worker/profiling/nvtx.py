"""NVTX ranges with no library: a CPU build of torch has none, and a target has nothing else installed.

NVTX is a header that passes the profiler a table of function pointers to fill in. This module passes the same table.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

# From nvtxTypes.h.
_CALLBACKS_TABLE = 1
_FUNCTIONS_IN_MODULE = {1: 16, 2: 9, 3: 15, 4: 7, 5: 16, 6: 7}
_CORE, _RANGE_PUSH_A, _RANGE_POP = 1, 9, 11

_GetFunctions = CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))
_GetTable = CFUNCTYPE(c_void_p, c_uint)


class _Callbacks(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("get_functions", _GetFunctions))


class Nvtx:
    """The NVTX function table. The profiler keeps pointers into it, so it must live as long as the process."""

    def __init__(self) -> None:
        self._slots = {module: [c_void_p() for _ in range(count)] for module, count in _FUNCTIONS_IN_MODULE.items()}
        self._tables = {
            module: (c_void_p * (len(slots) + 1))(None, *map(ctypes.addressof, slots[1:]))
            for module, slots in self._slots.items()
        }
        self._callbacks = _Callbacks(ctypes.sizeof(_Callbacks), _GetFunctions(self._get_functions))
        self._get_table = _GetTable(lambda table: ctypes.addressof(self._callbacks) * (table == _CALLBACKS_TABLE))
        ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"]).InitializeInjectionNvtx2(self._get_table)
        push, pop = (self._slots[_CORE][index].value for index in (_RANGE_PUSH_A, _RANGE_POP))
        if not (push and pop):
            raise OSError("The profiler did not take NVTX's table.")
        self._push, self._pop = CFUNCTYPE(c_int, c_char_p)(push), CFUNCTYPE(c_int)(pop)

    @contextlib.contextmanager
    def range(self, name: str) -> Iterator[None]:
        self._push(name.encode(errors="replace"))
        try:
            yield
        finally:
            self._pop()

    def _get_functions(self, module: int, table: Any, size: Any) -> int:
        if module not in self._tables:
            return 0
        if table:
            table[0] = ctypes.addressof(self._tables[module])
        if size:
            size[0] = _FUNCTIONS_IN_MODULE[module]
        return 1
