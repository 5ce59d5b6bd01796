"""What a lens offers for a file that was not written for Rooflens: its problem, its sizes and its reference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState
from rooflens.present import text
from rooflens.worker.protocol import Scalar


def needs_problem(state: SessionState, document: Document, kernel: Runnable) -> bool:
    return kernel.own_problem == "no" and state.picked_problems.get(document.path) is None


def last_options(state: SessionState, document: Document, kernel: Runnable) -> dict[str, object]:
    """Those of its latest run, which a click repeats: the file's own sizes may not fit the device."""
    entry = state.entry(document, kernel) if kernel.kind != "decorator" else None
    options = {"sweep": entry.runs[0].record.sweep, "ref": entry.runs[0].record.ref} if entry else {}
    return {name: value for name, value in options.items() if value}


def lens_arguments(state: SessionState, document: Document, kernel: Runnable) -> dict[str, object]:
    return {"uri": document.uri, "kernel": kernel.id, **last_options(state, document, kernel)}


def choices(state: SessionState, document: Document, kernel: Runnable) -> Iterator[tuple[str, dict[str, object]]]:
    """Each is a title, and the arguments that its benchmark has besides the kernel."""
    options, picked = last_options(state, document, kernel), state.picked_problems.get(document.path)
    if kernel.own_problem == "no" or (kernel.own_problem == "maybe" and picked):
        title = f"Problem: {text.label(picked.name, 60)}" if picked else "Pick the problem"
        yield title, {"pick_problem": True, **options}
    entry = state.entry(document, kernel)
    if entry is None:
        return
    record = entry.runs[0].record
    if record.smaller_sizes and all(result.skipped for result in entry.results):
        smaller = {name: [size] for name, size in record.smaller_sizes.items()}
        yield f"Run at {_listed(smaller)}", {**options, "sweep": {**record.sweep, **smaller}}
    if "sweep" in options:
        yield f"Run at full size (now {_listed(record.sweep)})", {"ref": record.ref} if record.ref else {}


def _listed(sweep: Mapping[str, Sequence[Scalar]]) -> str:
    return text.label(text.assignments({key: "/".join(map(str, values)) for key, values in sweep.items()}), 80)
