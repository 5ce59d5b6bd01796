"""Occupancy, against NVIDIA's own calculator."""

import random
import shutil
import subprocess

import pytest

from rigs.stand_in_drivers import headers
from rooflens.analysis.occupancy import ARCHITECTURES, architecture, occupancy
from rooflens.errors import CannotRun

# Warps in an SM, then KiB of shared memory: in an SM, in a block that opts in, and reserved for each block.
# From the CUDA programming guide and libcu++'s arch_traits. The header knows the limit on blocks itself.
DEVICES = {
    70: (64, 96, 96, 0),
    72: (64, 96, 96, 0),
    75: (32, 64, 64, 0),
    80: (64, 164, 163, 1),
    86: (48, 100, 99, 1),
    87: (48, 164, 163, 1),
    88: (48, 100, 99, 1),
    89: (48, 100, 99, 1),
    90: (64, 228, 227, 1),
    100: (64, 228, 227, 1),
    101: (48, 228, 227, 1),
    103: (64, 228, 227, 1),
    110: (48, 228, 227, 1),
    120: (48, 100, 99, 1),
    121: (48, 100, 99, 1),
}
FACTORS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8}
NO_LIMIT = 2**31 - 1

CALCULATOR = r"""
#include <cstdio>
#include <initializer_list>
#include <cuda_occupancy.h>

int main() {
  int cc, warps, per_sm, opt_in, reserved, block, regs, smem;
  while (scanf("%d %d %d %d %d %d %d %d", &cc, &warps, &per_sm, &opt_in, &reserved, &block, &regs, &smem) == 8) {
    cudaOccDeviceProp device;
    device.computeMajor = cc / 10;
    device.computeMinor = cc % 10;
    device.numSms = 1;
    device.warpSize = 32;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = warps * 32;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.sharedMemPerBlock = 48 * 1024;
    device.sharedMemPerMultiprocessor = per_sm * 1024;
    device.sharedMemPerBlockOptin = opt_in * 1024;
    device.reservedSharedMemPerBlock = reserved * 1024;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.numRegs = regs;
    kernel.numBlockBarriers = 1;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
    cudaOccDeviceState state;
    cudaOccResult r;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &device, &kernel, &state, block, smem)) return 1;
    printf("%d %u %d %d %d %d\n", r.activeBlocksPerMultiprocessor, r.limitingFactors & 15,
           r.blockLimitWarps, r.blockLimitRegs, r.blockLimitSharedMem, r.blockLimitBlocks);
  }
}
"""


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    """Maps launches, each (compute capability, block, regs, smem), to the rows that the calculator prints."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    include = headers("nvidia")
    program = tmp_path_factory.mktemp("occupancy") / "calculator"
    subprocess.run(["g++", "-x", "c++", "-", "-I", include, "-o", program], input=CALCULATOR, text=True, check=True)

    def calculate(launches):
        lines = "\n".join(" ".join(map(str, (cc, *DEVICES[cc], *rest))) for cc, *rest in launches)
        printed = subprocess.run(program, input=lines, capture_output=True, text=True, check=True).stdout.splitlines()
        assert len(printed) == len(launches)
        return [tuple(map(int, line.split())) for line in printed]

    return calculate


def random_launches(count):
    """Many lie on a step of some resource, or one to either side of it."""
    rng = random.Random(0)
    launches = []
    for _ in range(count):
        cc = rng.choice(list(DEVICES))
        _, per_sm, opt_in, reserved = (kib * 1024 for kib in DEVICES[cc])
        block = rng.choice([rng.randint(1, 1024), 32 * rng.randint(0, 32) + rng.randint(0, 1), 32 << rng.randint(0, 5)])
        regs = rng.choice([rng.randint(0, 255), rng.randint(0, 64), 8 * rng.randint(0, 32) + rng.randint(0, 1)])
        step = per_sm // rng.randint(1, 33) // 128 * 128 - reserved + rng.randint(-1, 1)
        smem = rng.choice([0, step, step, rng.randint(0, 8192), rng.randint(0, opt_in + 4096)])
        launches.append((cc, min(max(block, 1), 1024), min(regs, 255), smem))
    return launches


def test_every_limit_equals_nvidias(nvidia):
    assert list(ARCHITECTURES) == [f"sm_{cc}" for cc in DEVICES]
    corners = [
        (cc, block, regs, smem)
        for cc, (_, _, opt_in, _) in DEVICES.items()
        for block in (1, 32, 33, 1024)
        for regs in (0, 1, 64, 65, 255)
        for smem in (0, 1, 49152, 49153, opt_in * 1024, opt_in * 1024 + 1)
    ]
    launches = corners + random_launches(20_000)
    for (cc, *launch), theirs in zip(launches, nvidia(launches)):
        ours = occupancy(str(cc), *launch, block_sizes=())
        factors = sum(bit for name, bit in FACTORS.items() if ours.limits[name] == ours.blocks_per_sm)
        limits = [NO_LIMIT if ours.limits[name] is None else ours.limits[name] for name in FACTORS]
        assert (ours.blocks_per_sm, factors, *limits) == theirs, ours
        assert FACTORS[ours.limited_by] & factors, ours
        assert ours.occupancy == theirs[0] * -(-ours.block // 32) / DEVICES[cc][0], ours


def test_by_nvidias_calculator_each_suggestion_helps_and_no_smaller_change_does(nvidia):
    suggested, lesser = [], []
    for cc, block, regs, smem in random_launches(2000):
        now = occupancy(str(cc), block, regs, smem)
        assert bool(now.suggestions) == (now.occupancy < 1), now
        for suggestion in now.suggestions:
            new = {"block": block, "regs": regs, "smem": smem} | suggestion.changes
            suggested.append(((cc, *new.values()), now, suggestion))
            for key in suggestion.changes.keys() - {"block"}:
                lesser.append(((cc, *(new | {key: new[key] + 1}).values()), now))
        resized = next((s.value for s in now.suggestions if s.resource == "block size"), 10_000)
        lesser += [
            ((cc, size, regs, smem), now) for size in range(32, 1025, 32) if abs(size - block) < abs(resized - block)
        ]

    for (launch, now, suggestion), (blocks, *_) in zip(suggested, nvidia([row[0] for row in suggested])):
        assert suggestion.blocks_per_sm == blocks
        assert suggestion.occupancy == blocks * -(-launch[1] // 32) / now.max_warps_per_sm > now.occupancy
    for (launch, now), (blocks, *_) in zip(lesser, nvidia([row[0] for row in lesser])):
        assert blocks * -(-launch[1] // 32) <= now.warps_per_sm, (launch, now)


@pytest.mark.parametrize(
    ("launch", "blocks", "limited_by", "changes"),
    [
        ((256, 72, 0), 3, "registers", [{"regs": 64}, {"block": 224}]),
        ((256, 72, 100_000), 2, "shared memory", [{"smem": 76_800}, {"block": 288}]),
        ((256, 128, 100_000), 2, "registers", [{"regs": 80, "smem": 76_800}]),
        ((32, 16, 0), 32, "blocks", [{"block": 64}]),
        ((32, 64, 0), 32, "registers", [{"regs": 56, "block": 64}]),
        ((768, 16, 0), 2, "warps", [{"block": 800}]),
        ((256, 32, 0), 8, "warps", []),
        ((1024, 65, 0), 0, "registers", [{"regs": 64}, {"block": 896}]),
        ((128, 32, 232_449), 0, "shared memory", [{"smem": 232_448}]),
    ],
)
def test_what_limits_a_launch_and_what_would_help(launch, blocks, limited_by, changes):
    found = occupancy("sm_90", *launch)
    assert (found.blocks_per_sm, found.limited_by) == (blocks, limited_by)
    assert [suggestion.changes for suggestion in found.suggestions] == changes


def test_suggestions_in_words():
    assert [(s.resource, s.value, s.text) for s in occupancy("sm_90", 256, 72, 0, (64, 128, 512)).suggestions] == [
        ("registers", 64, "64 registers a thread would give 50% (4 blocks on each SM)."),
        ("block size", 128, "128 threads a block would give 44% (7 blocks on each SM), if nothing else changes."),
    ]
    (joint,) = occupancy("sm_90", 256, 128, 100_000).suggestions
    assert (joint.resource, joint.value) == ("registers and shared memory", 80)
    assert joint.text.startswith("80 registers a thread and 76,800 bytes of shared memory would give 38%")


def test_spellings_of_an_architecture():
    assert {architecture(name) for name in ("sm_90", "sm90", "SM_90a", "90", "9.0", " compute_90 ")} == {"sm_90"}
    assert {architecture(name) for name in ("sm_100f", "10.0", "100", "10.0a")} == {"sm_100"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sm_61", 32, 32, 0), "'sm_61' are not known. Choose one of sm_70, .*sm_121"),
        (("H100", 32, 32, 0), "not known"),
        (("", 32, 32, 0), "not known"),
        (("gfx942", 64, 32, 0), "only for NVIDIA"),
        (("90", 0, 32, 0), "1 to 1024"),
        (("90", 1025, 32, 0), "1 to 1024"),
        (("90", 32, -1, 0), "0 to 255"),
        (("90", 32, 256, 0), "0 to 255"),
        (("90", 32, 32, -1), "0 or more"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(CannotRun, match=message):
        occupancy(*arguments)
