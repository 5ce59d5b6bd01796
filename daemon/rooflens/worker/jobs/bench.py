"""The bench job: loads a file and measures one of its cases."""

from __future__ import annotations

from dataclasses import replace

from rooflens.worker import environment
from rooflens.worker.effects import Effects
from rooflens.worker.failures import describe_failure
from rooflens.worker.interpreter.watch import Watch, out_of_bounds_verdict
from rooflens.worker.loading.cases import load_or_restart, offer_device
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.measurement import Measurement
from rooflens.worker.protocol import BenchJob, Emit, Loaded, Measured, Stage, Work


def run(job: BenchJob, scratch: str, emit: Emit) -> None:
    tree, selector, held = job.tree, job.selector, LockedDevice(job.device, DeviceLock(emit))
    found = environment.describe(held.device.describe(), tree.startup_env)
    offer_device(held.device)
    emit(Stage("loading"))
    workspace = Workspace(tree, selector.path, scratch, emit)
    interpreter = Watch()
    effects = Effects(workspace)
    try:
        cases = load_or_restart(tree, selector, workspace, emit)
        if cases is None:
            return
        workspace.reads.report()
        emit(Loaded([each.case for each in cases]))
        if selector.index < len(cases) and (build := cases[selector.index].build):
            measurement = Measurement(build(held.device), held, interpreter, emit)
            measured = measurement.run(workspace.mirror.editor_path, effects.describe)
            workspace.reads.check_past()
            emit(replace(measured, environment=found))
    except BaseException as error:
        if verdict := out_of_bounds_verdict(error, scratch, tree.root):
            emit(Measured(held.device.describe(), [], verdict, None, Work(), []))
        else:
            emit(describe_failure(error, scratch, tree.root))
    finally:
        workspace.reads.report()  # again, for what the kernel read or built as it ran
