"""The settings of glibc's heap under which a CPU's times do not depend on where tensors happen to lie."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping

from rooflens.worker.machine.processor import read_text

MMAP_THRESHOLD, TRIM_THRESHOLD = 32 << 20, 1 << 30  # the first is the largest that glibc takes


def is_tuned_by_user(env: Mapping[str, str]) -> bool:
    return any(key.startswith("MALLOC_") or key == "GLIBC_TUNABLES" for key in env)


def profiling_variables(env: Mapping[str, str]) -> dict[str, str]:
    """With glibc's caches of small blocks, a profiler's records lodge between freed tensors, and the heap grows."""
    if is_tuned_by_user(env) or platform.libc_ver()[0] != "glibc":
        return {}
    settings = {"tcache_count": 0, "mxfast": 0, "mmap_threshold": MMAP_THRESHOLD, "trim_threshold": TRIM_THRESHOLD}
    return {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in settings.items())}


def resident_bytes() -> int:
    """Of this process, or 0 where there is no /proc."""
    pages = read_text("/proc/self/statm").split()
    return int(pages[1]) * os.sysconf("SC_PAGE_SIZE") if pages else 0
