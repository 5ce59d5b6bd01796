"""What a KernelBench file's lenses have besides a decorated kernel's: its problem and its sizes."""

from __future__ import annotations

from collections.abc import Iterator

from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState
from rooflens.present import text
from rooflens.worker.protocol import Scalar


def needs_problem(state: SessionState, document: Document, kernel: Runnable) -> bool:
    return kernel.own_problem == "no" and state.picked_problems.get(document.path) is None


def last_sizes(state: SessionState, document: Document, kernel: Runnable) -> dict[str, list[Scalar]]:
    """The sweep of its latest run, which a click repeats: the problem's own sizes may not fit the device."""
    entry = state.entry(document, kernel) if kernel.kind == "kernelbench" else None
    results = entry.results if entry else []
    keys = results[0].params if results else ()
    return {key: list(dict.fromkeys(each.params[key] for each in results if key in each.params)) for key in keys}


def choices(state: SessionState, document: Document, kernel: Runnable) -> Iterator[tuple[str, dict[str, object]]]:
    """Each is a title, and the arguments that its benchmark has besides the kernel."""
    sizes, picked = last_sizes(state, document, kernel), state.picked_problems.get(document.path)
    if kernel.own_problem == "no" or (kernel.own_problem == "maybe" and picked):
        title = f"Problem: {text.label(picked.name, 60)}" if picked else "Pick the problem"
        yield title, {"pick_problem": True, **({"sweep": sizes} if sizes else {})}
    if sizes:
        listed = text.assignments({key: "/".join(map(str, values)) for key, values in sizes.items()})
        yield f"Run at full size (now {text.label(listed, 80)})", {}
