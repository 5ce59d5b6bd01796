"""The soak's editor: it starts runs, and checks their answers against the store and against what it is shown."""

import collections
import concurrent.futures
from functools import partial

from rigs.lsp import PATIENCE, Client
from rooflens.store import runs
from rooflens.store.database import Store
from soaking.checks import eventually, require

TARGETS = ["local", "box"]
THRESHOLD = 50  # percent, so that a comparison is decided in its first rounds
REQUEST_CANCELLED = -32800


class Editor(Client):
    def __init__(self, folder):
        super().__init__(
            folder, settings=lambda _: {"device": "cpu", "target": TARGETS, "check": "basic", "threshold": THRESHOLD}
        )
        self.counts = collections.Counter()
        self._finished = {}  # the results of the last finished run, by file and target

    def run(self, file, target):
        request = self.execute(
            "rooflens.bench", {"uri": file.path.as_uri(), "target": target, "check": file.kind.check}
        )
        self.lenses(file.path)  # by its answer the daemon has taken the text to run
        self.counts["runs"] += 1
        return request

    def finish(self, request, file, target, expected=None):
        """`expected` is the version of a run that must come to a result."""
        require(concurrent.futures.wait([request], PATIENCE).done, "a request was never answered")
        if refusal := request.exception():
            require(not expected and refusal.args[0]["code"] == REQUEST_CANCELLED, f"a request failed: {refusal}")
            answer = {"results": [], "cancelled": True}
        else:
            answer = request.result()
        results = answer["results"]
        require(results or answer["cancelled"] or answer["error"], "an answer holds neither a result nor a reason")
        # An answer that was cancelled, or tells of a lost link, may list a result that was still on its way to the store.
        is_finished = not (answer["cancelled"] or answer["error"])
        if expected:
            require(is_finished, f"an undisturbed run did not finish: {answer}")
            _require_expected(results, file.kind, expected)
        if is_finished:
            self._finished[file.path, target] = results
            self.counts.update(results=len(results), hazards=sum(len(each["hazards"] or ()) for each in results))
            self.require_stored(file.path, target)
            latest = [run.result.run for run in _stored(runs.latest, path=str(file.path))]
            require(all(each["run"] in latest for each in results), f"{answer} is not among the latest, {latest}")
        self.require_shown(file, target, results if expected is file.version and is_finished else None)
        return answer

    def require_stored(self, path, target):
        for result in self._finished[path, target]:
            kept = _stored(runs.by_number, number=result["run"])
            require(kept and kept.result.samples_us == result["samples_us"], f"the store lacks {result}")
            require(
                len(kept.result.hazards or ()) == len(result["hazards"] or ()), f"the store lost a hazard of {result}"
            )

    def require_all_stored(self):
        for path, target in self._finished:
            self.require_stored(path, target)

    def require_shown(self, file, target, results=None):
        """Nothing shows as running, and a stored result shows. `results` are given if they are of the current text."""

        def listed():
            return self.answer("kernels", uri=file.path.as_uri(), target=target)["kernels"]

        def agrees():
            (entry,) = listed()
            commands = [lens["command"]["command"] for lens in self.lenses(file.path)]
            if entry["state"] in ("running", "queued") or "rooflens.cancel" in commands:
                return False
            has_result = (file.path, target) in self._finished
            return bool(entry["headline"] or not has_result) and (not results or entry["state"] in _states(results))

        eventually(agrees, lambda: f"the editor has {listed()} and {self.titles(file.path)}, the answer {results}")


def _stored(query, **fields):
    return Store().transact(partial(query, **fields))


def _states(results):
    """Those that the kernels view may give these results."""
    return {each["status"] for each in results} - {"ok"} or {"correct", "unchecked", "slower", "hazard"}


def _require_expected(results, kind, version):
    found = [
        (each["status"], each["message"], [hazard["kind"] for hazard in each["hazards"] or ()]) for each in results
    ]
    # A report's reference stays right when its kernel is wrong.
    statuses = {each["status"] for each in results if not each["is_reference"]}
    require(len(results) == kind.results and statuses == {version.status}, f"{found}, not {version.status}")
    if kind.check != "basic":
        require(bool(results[0]["hazards"]) == version.has_hazard, f"{found}, where has_hazard is {version.has_hazard}")
