"""What AMD's formats have in common."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.profilers.table import Configuration, natural, sizes


def configuration(
    work_items: Sequence[object], workgroup: Sequence[object], resources: Sequence[object]
) -> Configuration:
    """Builds a configuration. `resources` are LDS bytes, SGPRs, VGPRs, accumulation VGPRs and scratch bytes."""
    items, block, grid = sizes(work_items), sizes(workgroup), None
    # A dimension's last workgroup may be partial, so the count of workgroups cannot be derived from products alone.
    if items and block and len(items) == len(block) and (len(items) > 1 or items[0] % block[0] == 0):
        grid = tuple(-(-count // size) for count, size in zip(items, block))
    return Configuration(grid, block, None, *map(natural, resources))


def gpu_name(product: object, architecture: object) -> str:
    names = [name.strip() for name in (product, architecture) if isinstance(name, str)]
    return next((name for name in names if name.lower() not in ("", "unknown")), "AMD GPU")
