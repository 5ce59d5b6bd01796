"""What the compiler made of a kernel: in a line for its lens, and in full for its hover and the terminal."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from rooflens.analysis.units import duration, size
from rooflens.present import text
from rooflens.present.fitting import LENS_COLUMNS, fit, part
from rooflens.present.text import UNKNOWN, markdown
from rooflens.worker.protocol import Resources

MOST_ROWS = 70
MOST_TUNED = 12


def headline(variants: Sequence[Resources], *, stale: bool = False, columns: int | None = LENS_COLUMNS) -> str:
    """The lens text for one function. `variants` has an entry for each set of constants or template arguments."""
    first, spilling = variants[0], [each for each in variants if each.spill_bytes]
    parts = [_span([each.registers for each in variants], str, " registers")]
    if spilling:
        share = f" in {len(spilling)} of {len(variants)}" if len(spilling) < len(variants) else ""
        parts.append(f"⚠ spills {_span([each.spill_bytes for each in spilling], size)}{share}")
    elif all(each.spill_bytes == 0 for each in variants):
        parts.append("no spills")
    dynamic = " + dynamic" * any(each.dynamic_shared for each in variants)
    parts.append(_span([each.shared_bytes for each in variants], size, f"{dynamic} shared"))
    bounded = "up to " * any(each.block_is_best or each.dynamic_shared for each in variants)
    if occupancy := _span([each.occupancy for each in variants], "{:.0%}".format, " occupancy"):
        sized = first.language == "cuda" and len({each.block for each in variants}) == 1 and not first.block_is_best
        parts.append(bounded + occupancy + f" at {first.block} threads" * sized)
    if len(variants) > 1:
        tuned = all(each.autotune == "candidate" for each in variants)
        parts.append(f"{len(variants)} {'autotune candidates' if tuned else 'variants'}")
    elif first.autotune == "chosen":
        parts.append(f"autotune chose {first.config}")
    # The others go from the last. What says which code this is stays, with its registers and spills.
    weights = {"stale": 3, first.arch: 2, **{each: 0.45 for each in parts if "autotune" in each or "variants" in each}}
    said = list(filter(None, ["stale" * stale, *parts, first.arch]))
    return fit([part((each, weights.get(each, 1 / (1 + at)))) for at, each in enumerate(said)], columns)


def problem(kernel: Resources) -> tuple[str, str] | None:
    """A diagnostic's code and message, for what has no line of its own."""
    which = f"{kernel.name} ({kernel.config})" if kernel.config else kernel.name
    if kernel.blocks_per_sm == 0:
        return "launch", f"{which} cannot launch on {kernel.arch}: one block exceeds the limit on {kernel.limited_by}."
    if not kernel.spill_bytes or any(each.kind == "spill" for each in kernel.findings):
        return None
    remedy = (
        "Try smaller tiles or more warps."
        if kernel.language == "triton"
        else "Hold fewer values, or allow more registers."
    )
    cost = f"spills {size(kernel.spill_bytes)} a thread to local memory, at {kernel.registers} registers"
    return "spill", f"{which} {cost} on {kernel.arch}. {remedy}"


def hover(variants: Sequence[Resources], origin: str, stale: bool) -> str:
    first, shown = variants[0], variants[:MOST_ROWS]
    blocks = [f"**{markdown(first.name.partition('<')[0])}** · {markdown(f'{first.arch}, {origin}')}"]
    blocks += ["**Stale:** the code has changed since."] * stale
    common, titles = differences(shown)
    blocks += [markdown(", ".join(common))] * bool(common) + [text.aligned(rows(shown, titles))]
    return "\n\n".join([*blocks, *map(markdown, remarks(variants)), f"**Advice:** {markdown(_advice(variants))}"])


def autotuning(configurations: Sequence[Resources], where: str = "") -> list[str]:
    """Blocks of Markdown, with a table for each autotuned function."""
    blocks = []
    for name in dict.fromkeys(each.name for each in configurations):
        own = sorted((each for each in configurations if each.name == name), key=lambda each: each.tuned_us or math.inf)
        table = [["configuration", "time", "registers", "spills", ""]]
        for each, title in zip(own[:MOST_TUNED], differences(own)[1]):
            time = duration(each.tuned_us) if each.tuned_us else UNKNOWN
            spills = UNKNOWN if each.spill_bytes is None else size(each.spill_bytes)
            mark = "chosen" if each.autotune == "chosen" else ""
            table.append([title, time, str(each.registers or UNKNOWN), spills, mark])
        which = f"the fastest {MOST_TUNED} of {len(own)}" if len(own) > MOST_TUNED else len(own)
        heading = f"**Autotuning** {markdown(name + where)}: {which} configurations, by Triton's own timer."
        blocks += [heading, text.aligned(table)]
    return blocks


def differences(variants: Sequence[Resources]) -> tuple[list[str], list[str]]:
    """Separates the settings that all variants share from each one's own."""
    settings = [(each.config or "".join(each.name.partition("<")[1:])).split(", ") for each in variants]
    common = [part for part in settings[0] if all(part in each for each in settings)] if variants[0].config else []
    return common, [", ".join(part for part in each if part not in common) for each in settings]


def _advice(variants: Sequence[Resources]) -> str:
    if found := next(filter(None, map(problem, variants)), None):
        return found[1]
    if finding := next((finding for each in variants for finding in each.findings), None):
        return f"Line {finding.line}: {finding.message}"
    lowest = min(variants, key=lambda each: each.occupancy or 1)
    if lowest.to_raise and lowest.occupancy:
        return f"Occupancy is as low as {lowest.occupancy:.0%}, limited by {lowest.limited_by}. {lowest.to_raise[0]}"
    return "There are no findings, and nothing that would raise occupancy. Only timing it can say more."


def rows(kernels: Sequence[Resources], titles: Sequence[str]) -> list[list[str]]:
    table = [["kernel", "registers", "spills", "stack", "shared", "threads", "occupancy", "limit"]]
    has_stack = any(each.local_bytes != each.spill_bytes for each in kernels)
    for each, title in zip(kernels, titles):
        spills, stack, shared = (
            UNKNOWN if count is None else size(count)
            for count in (each.spill_bytes, each.local_bytes, each.shared_bytes)
        )
        occupancy = UNKNOWN if each.occupancy is None else f"{each.occupancy:.0%}"
        limit = each.limited_by or (f"at most {each.waves_per_simd} waves/SIMD" if each.waves_per_simd else "")
        memory = [spills, stack * has_stack, shared + " + dynamic" * each.dynamic_shared]
        threads = f"{each.block or UNKNOWN}{'*' * each.block_is_best}"
        table.append([title, str(each.registers or UNKNOWN), *memory, threads, occupancy, limit])
    return table


def remarks(kernels: Sequence[Resources]) -> list[str]:
    said = []
    if any(each.block_is_best for each in kernels):
        said.append("* The block size that does best. Give the real one with __launch_bounds__, or --block.")
    if any(each.dynamic_shared for each in kernels):
        said.append("Dynamic shared memory is set at the launch, and can only lower the occupancy.")
    if any(each.autotune == "candidate" for each in kernels):
        said.append("The autotuner chooses among its configurations only on a GPU.")
    return said


def _span(values: Sequence[float | None], show: Callable[[float], str], suffix: str = "") -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return ""
    return " to ".join(dict.fromkeys((show(min(known)), show(max(known))))) + suffix
