"""The pair job: load two versions of one case, time them in turns, and see what differs."""

from __future__ import annotations

import os
from typing import Union

from rooflens.worker.common.ratios import change, estimate
from rooflens.worker.common.rounds import take_turns
from rooflens.worker.failures import UsageError, describe_failure
from rooflens.worker.lock import DeviceLock
from rooflens.worker.pairing.subprocess_version import SubprocessVersion
from rooflens.worker.pairing.version import Version, open_device
from rooflens.worker.protocol import Emit, Paired, PairJob, Stage

TURN_US = 500.0
TURN_APART_US = 3000.0  # a process that has just been woken takes longer to reach its pace

Side = Union[Version, SubprocessVersion]


def run(request: PairJob, scratch: str, emit: Emit) -> None:
    old_scratch = os.path.join(scratch, "old")
    os.mkdir(old_scratch)
    try:
        old, new = (_load_apart if request.apart else _load_together)(request, old_scratch, scratch, emit)
        emit(_compare(request, old, new, emit))
    except BaseException as error:
        emit(describe_failure(error, old_scratch, request.old.tree.root))


def _load_together(request: PairJob, old_scratch: str, new_scratch: str, emit: Emit) -> tuple[Side, Side]:
    device = open_device(request.new, request.measured_on)
    DeviceLock(emit).move_to(device)
    emit(Stage("loading the baseline"))
    new = Version(request.new, new_scratch, device)
    return Version(request.old, old_scratch, device, beside=new), new


def _load_apart(request: PairJob, old_scratch: str, new_scratch: str, emit: Emit) -> tuple[Side, Side]:
    emit(Stage("starting a process for each version"))
    old, new = SubprocessVersion(request.old, emit), SubprocessVersion(request.new, emit)
    new.open(request.measured_on, lock=True)
    emit(Stage("loading the baseline"))
    old.open(request.measured_on, lock=False)
    old.load(old_scratch)
    new.load(new_scratch)  # last, so that a build folder which they share is left up to date
    return old, new


def _compare(request: PairJob, old: Side, new: Side, emit: Emit) -> Paired:
    if old.traits.signature != new.traits.signature:
        raise UsageError("Its inputs are no longer what they were.")
    emit(Stage("comparing with the baseline"))
    restore = old.traits.changes_inputs or new.traits.changes_inputs
    (old_clock, can_batch), (new_clock, _) = old.prepare(restore), new.prepare(restore)
    if old_clock != new_clock:
        old.use_host_clock()
        new.use_host_clock()
    turn_us = TURN_APART_US if request.apart else TURN_US
    rounds = take_turns(old.turn, new.turn, turn_us if can_batch else 0.0, request.threshold, request.risk)
    biased = request.apart or old.traits.has_own_memory or new.traits.has_own_memory
    paired = Paired(rounds.old_us, rounds.new_us, biased)
    if change(estimate(rounds.ratios, request.risk), request.threshold) in ("slower", "faster"):
        paired.old_activity, paired.new_activity = old.activity(), new.activity()
    return paired
