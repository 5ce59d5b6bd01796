"""A small LSP client that talks to the real daemon over stdio."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import psutil

VSCODE_LIKE = {
    "textDocument": {
        "codeLens": {},
        "inlayHint": {},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["", "quickfix", "refactor"]}}},
    },
    "workspace": {
        "configuration": True,
        "codeLens": {"refreshSupport": True},
        "inlayHint": {"refreshSupport": True},
    },
    "window": {"workDoneProgress": True},
}
PATIENCE = 120


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Client:
    def __init__(self, *folders, capabilities=VSCODE_LIKE, settings=None, log=None, **initialize):
        """With no `capabilities`, it is left to the test to send `initialize`."""
        self.settings = settings or (lambda uri: {})
        self.notifications = []
        self.diagnostics = {}
        self.choose = lambda question: None
        self.replies = {}  # by method: the result or error that answers the server's request
        self.unasked = []  # answers with no request's id
        self._ids = itertools.count(1)
        self._pending = {}
        self._writing = threading.Lock()
        command = [sys.executable, "-m", "rooflens", "serve"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        threading.Thread(target=self._read, daemon=True).start()
        if capabilities is None:
            return
        workspace = [{"uri": folder.as_uri(), "name": folder.name} for folder in folders]
        params = {"processId": os.getpid(), "capabilities": capabilities, "workspaceFolders": workspace}
        self.capabilities = self.request("initialize", {**params, **initialize})["capabilities"]
        self.notify("initialized", {})

    def start(self, method, params, **more):
        future = Future()
        future.id = next(self._ids)
        self._pending[future.id] = future
        self._send({"id": future.id, "method": method, "params": params, **more})
        return future

    def request(self, method, params):
        return self.start(method, params).result(PATIENCE)

    def notify(self, method, params):
        self._send({"method": method, "params": params})

    def received(self, method):
        return [params for name, params in self.notifications if name == method]

    def open(self, path, text=None):
        text = path.read_text() if text is None else text
        item = {"uri": path.as_uri(), "languageId": "python", "version": 0, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": item})

    def edit(self, path, text):
        document = {"uri": path.as_uri(), "version": next(self._ids)}
        self.notify("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})

    def ask(self, feature, path, **params):
        return self.request(f"textDocument/{feature}", {"textDocument": {"uri": path.as_uri()}, **params})

    def lenses(self, path):
        return self.ask("codeLens", path)

    def titles(self, path):
        """Of the lenses about benchmarks."""
        commands = [lens["command"] for lens in self.lenses(path)]
        return [
            each["title"]
            for each in commands
            if each["command"].removeprefix("rooflens.") not in ("trace", "compile", "assembly", "profile", "capture")
        ]

    def hints(self, path):
        return self.ask("inlayHint", path, range=line_range(0, 100_000))

    def hover(self, path, line):
        found = self.ask("hover", path, position={"line": line, "character": 4})
        return found and found["contents"]["value"]

    def actions(self, path, line):
        return self.ask("codeAction", path, range=line_range(line, line), context={"diagnostics": []})

    def execute(self, command, *arguments):
        return self.start("workspace/executeCommand", {"command": command, "arguments": list(arguments)})

    def answer(self, command, /, **arguments):
        return self.execute(f"rooflens.{command}", arguments).result(PATIENCE)

    def progress(self):
        return [each["value"].get("message") or "" for each in self.received("$/progress")]

    def click(self, path, nth=0):
        """Starts the nth "Benchmark this kernel", and returns the future of its answer."""
        commands = [lens["command"] for lens in self.lenses(path)]
        command = [each for each in commands if each["title"] == "Benchmark this kernel"][nth]
        return self.execute(command["command"], *command["arguments"])

    def press(self, path, title):
        """Runs the one lens whose title starts so, and returns its answer."""
        (command,) = [each["command"] for each in self.lenses(path) if each["command"]["title"].startswith(title)]
        return self.execute(command["command"], *command["arguments"]).result(PATIENCE)

    def bench(self, path, nth=0):
        answer = self.click(path, nth).result(PATIENCE)
        assert answer["error"] is None, answer["error"]
        return answer["results"][0]

    def close(self):
        if self.process.poll() is None:
            self.request("shutdown", None)
            self.notify("exit", None)
            assert self.process.wait(10) == 0
        self.process.stdin.close()

    def _send(self, message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def write(self, body):
        with self._writing:
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            self.process.stdin.flush()

    def _read(self):
        with self.process.stdout as stream:
            while header := stream.readline():
                length = int(header.removeprefix(b"Content-Length: "))
                while stream.readline().strip():
                    pass
                self._handle(json.loads(stream.read(length), parse_constant=_refuse))

    def _handle(self, message):
        method, params = message.get("method"), message.get("params")
        if method is None and message["id"] is None:
            self.unasked.append(message)
            return
        if method is None:
            future = self._pending.pop(message["id"])
            if "error" in message:
                future.set_exception(RuntimeError(message["error"]))
            else:
                future.set_result(message["result"])
            return
        self.notifications.append((method, params))
        if method == "textDocument/publishDiagnostics":
            self.diagnostics[params["uri"]] = params["diagnostics"]
        if "id" in message and method in self.replies:
            self._send({"id": message["id"], **self.replies[method]})
        elif "id" in message and not self.process.stdin.closed:
            asked = params["items"] if method == "workspace/configuration" else None
            result = asked and [self.settings(item["scopeUri"]) for item in asked]
            self._send(
                {
                    "id": message["id"],
                    "result": self.choose(params) if method == "window/showMessageRequest" else result,
                }
            )


def line_range(first, last):
    return {"start": {"line": first, "character": 0}, "end": {"line": last, "character": 0}}


def apply_edits(text, edits):
    """For ASCII text."""
    starts = [0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]
    for edit in reversed(edits):
        start, end = (starts[at["line"]] + at["character"] for at in (edit["range"]["start"], edit["range"]["end"]))
        text = text[:start] + edit["newText"] + text[end:]
    return text


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")
