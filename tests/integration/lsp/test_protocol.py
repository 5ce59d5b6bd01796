"""Malformed messages, the order of messages, and editors that lack capabilities, over stdio."""

import contextlib
import copy
import random

import pytest

from rigs.kernels import QUICK, kernel
from rigs.lsp import PATIENCE, VSCODE_LIKE, Client, apply_edits, line_range, wait_for
from rooflens.lsp.server import create_server
from rooflens.service import requests

PARSE_ERROR, INVALID_REQUEST, NOT_FOUND, INVALID_PARAMS, NOT_INITIALIZED = -32700, -32600, -32601, -32602, -32002
MISSING = object()
ODD = [
    MISSING,
    None,
    True,
    -1,
    1.5,
    2**31 - 1,
    2**70,
    "",
    "\0",
    "\ud800",
    "file://[",
    "file:///\ud800",
    [],
    [None],
    {},
    {"jsonrpc": 1},
]
KERNEL = kernel("randn(8)", "return x + x", "return x * 2", options=f"name='a_*b*', {QUICK}")
DEF_LINE = KERNEL.count("\n") - 2


@pytest.fixture
def logged(tmp_path):
    """A daemon that has not been initialized, and whose log must hold no traceback."""
    with open(tmp_path / "log", "w") as log, contextlib.closing(Client(capabilities=None, log=log)) as client:
        yield client
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert not [each for each in client.received("window/showMessage") if "Error in server" in each["message"]]


def code_of(future):
    error = future.exception(PATIENCE)
    return error and error.args[0]["code"]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def mutations(params):
    """Each part of `params` replaced by each odd value, with whether its JSON type has changed."""
    for path in places({"": params}):
        for odd in ODD if path else ():
            parent = changed = copy.deepcopy({"": params})
            for key in path[:-1]:
                parent = parent[key]
            is_mistyped = odd not in (MISSING, None, []) and type(odd) is not type(parent[path[-1]])
            if odd is MISSING:
                del parent[path[-1]]
            else:
                parent[path[-1]] = odd
            yield changed.get(""), is_mistyped


def test_every_malformed_request_is_answered_and_every_notification_dropped(logged, tmp_path):
    client, path, folder = logged, tmp_path / "k.py", {"uri": tmp_path.as_uri(), "name": "project"}
    document, at = {"uri": path.as_uri()}, {"line": DEF_LINE, "character": 4}
    initialize = {"processId": 0, "rootUri": folder["uri"], "capabilities": {}, "workspaceFolders": [folder]}
    asked = {
        "textDocument/codeLens": {"textDocument": document},
        "textDocument/hover": {"textDocument": document, "position": at},
        "textDocument/inlayHint": {"textDocument": document, "range": line_range(0, 9)},
        "textDocument/codeAction": {
            "textDocument": document,
            "range": line_range(3, 3),
            "context": {"diagnostics": [], "only": ["refactor"]},
        },
        "workspace/executeCommand": {"command": "rooflens.cancel", "arguments": []},
    }
    told = {
        "initialized": {},
        "textDocument/didOpen": {"textDocument": {**document, "languageId": "python", "version": 1, "text": "x = 1"}},
        "textDocument/didChange": {"textDocument": {**document, "version": 2}, "contentChanges": [{"text": "x = 2"}]},
        "textDocument/didSave": {"textDocument": document},
        "textDocument/didClose": {"textDocument": document},
        "workspace/didChangeConfiguration": {"settings": {"rooflens": {"timeout": 5}}},
        "workspace/didChangeWatchedFiles": {"changes": [{**document, "type": 2}]},
        "workspace/didChangeWorkspaceFolders": {"event": {"added": [folder], "removed": [folder]}},
        "window/workDoneProgress/cancel": {"token": "t"},
        "$/cancelRequest": {"id": "none"},
        "$/setTrace": {"value": "off"},
    }
    assert create_server().protocol.fm.features.keys() <= {*asked, *told, "initialize", "shutdown", "exit"}

    client.open(path, KERNEL)
    assert code_of(client.start("textDocument/codeLens", asked["textDocument/codeLens"])) == NOT_INITIALIZED
    for params in (params for params, is_mistyped in mutations(initialize) if is_mistyped):
        assert code_of(client.start("initialize", params)) == INVALID_PARAMS, params
    client.request("initialize", initialize)
    assert code_of(client.start("initialize", initialize)) == INVALID_REQUEST
    assert client.lenses(path) == []  # it was opened too early

    for method, valid in told.items():
        for params, _ in mutations(valid):
            client.notify(method, params)
    client.open(path, KERNEL)
    client.notify("textDocument/didChange", {**told["textDocument/didChange"], "contentChanges": [{"text": 5}]})
    client.notify("shutdown", None)
    for method, valid in asked.items():
        for params, is_mistyped in mutations(valid):
            allowed = [INVALID_PARAMS] if is_mistyped else [INVALID_PARAMS, None]
            assert code_of(client.start(method, params)) in allowed, (method, params)

    assert code_of(client.execute("rooflens.unknown")) == INVALID_PARAMS
    for method in ("textDocument/definition", "textDocument/didSave", "$/unknown"):
        assert code_of(client.start(method, {"textDocument": document})) == NOT_FOUND
    assert code_of(client.start("shutdown", None, jsonrpc="1.0")) == code_of(client.start(5, None)) == INVALID_REQUEST
    for body in (b"{", b"\xff", b"[" * 100_000, b"[]", b'{"jsonrpc": "2.0", "id": {}, "method": "shutdown"}'):
        client.write(body)
    client.write(b'{"jsonrpc": "2.0", "id": "unknown", "result": 5}')
    assert client.titles(path) == ["Benchmark this kernel"]
    assert [each["error"]["code"] for each in client.unasked] == [PARSE_ERROR] * 3 + [INVALID_REQUEST] * 2
    assert "'textDocument/didChange'. params.contentChanges[0]" in (tmp_path / "log").read_text()

    client.request("shutdown", None)
    assert code_of(client.start("textDocument/codeLens", asked["textDocument/codeLens"])) == INVALID_REQUEST
    client.notify("exit", None)
    assert client.process.wait(20) == 0


def test_every_command_answers_odd_arguments_with_its_document(logged, tmp_path, home):
    """The interpreter is missing, so no job runs."""
    client, path, seeded = logged, tmp_path / "k.py", random.Random(0)
    settings = {"python": str(tmp_path / "no-python")}
    answer = client.request(
        "initialize", {"capabilities": {}, "rootUri": tmp_path.as_uri(), "initializationOptions": settings}
    )
    path.write_text(KERNEL)
    client.open(path)
    kinds = [each for each in vars(requests).values() if isinstance(each, type) and issubclass(each, requests.Request)]
    own = ["uri", "kernel", "line", "end_line", "character", "show", "function", "config", "diff", "title", "extract"]
    fields = sorted({*own, *(name for kind in kinds for name in kind.model_fields)} - {"host", "launcher", "setup"})
    actions = ["run", "analyze", "show", "extract", "counters", "check", "clear", "list", "pin", "accept", "share"]
    for command in answer["capabilities"]["executeCommandProvider"]["commands"]:
        usual = [
            {"uri": path.as_uri(), "action": seeded.choice(actions)} if n % 2 else {"uri": path.as_uri()}
            for n in range(len(fields))
        ]
        given = [{**each, name: seeded.choice(ODD[1:])} for each, name in zip(usual, fields)]
        for argument in [*ODD[1:], *given]:
            running = client.execute(command, argument)
            assert code_of(running) is None and running.result()["schema"] == 1, (command, argument)


def test_answers_follow_the_capabilities(connect, tmp_path):
    path, plain = tmp_path / "k.py", tmp_path / "plain.py"
    path.write_text(KERNEL)
    text = 'TAG = "é😋"\r\ndef f(x):\r\n\treturn -x\r\n'
    hover = {"contentFormat": ["plaintext", "markdown"]}
    bare = connect(
        capabilities={
            "textDocument": {"hover": hover},
            "workspace": {"applyEdit": True},
            "window": {"workDoneProgress": True},
        }
    )
    bare.replies["window/workDoneProgress/create"] = {"error": {"code": -32603, "message": "no"}}
    bare.replies["workspace/applyEdit"] = {"result": {"applied": True}}
    bare.open(path)
    assert bare.bench(path)["correct"] and bare.received("window/workDoneProgress/create")
    contents = bare.ask("hover", path, position={"line": DEF_LINE, "character": 4})["contents"]
    assert contents["kind"] == "plaintext" and "a_*b*" in contents["value"]
    assert not any(mark in contents["value"] for mark in ("**", "\\", "```", "](", "| "))
    assert all(isinstance(hint.get("tooltip", ""), str) for hint in bare.hints(path))
    assert {type(each["command"]) for each in bare.actions(path, DEF_LINE)} == {str}

    bare.open(plain, text)
    (command,) = [each for each in bare.actions(plain, 1) if "decorator" in each["title"]]
    assert bare.execute(command["command"], *command["arguments"]).result(PATIENCE)["error"] is None
    edits = bare.received("workspace/applyEdit")[0]["edit"]["changes"][plain.as_uri()]
    edited = apply_edits(text, edits)
    assert "\r\n\targs=" in edited and "\n" not in edited.replace("\r\n", "")
    bare.replies["workspace/applyEdit"] = {"result": 5}
    assert "did not apply" in bare.execute(command["command"], *command["arguments"]).result(PATIENCE)["error"]
    bare.edit(plain, edited)
    assert "no longer applies" in bare.execute(command["command"], *command["arguments"]).result(PATIENCE)["error"]
    bare.answer("profile", action="check")
    assert "/answers/" in bare.received("window/showMessage")[-1]["message"]
    unwanted = ("$/progress", "window/showDocument", "client/registerCapability", "workspace/configuration")
    assert not [method for method, _ in bare.notifications if method in unwanted or method.endswith("/refresh")]

    versioned = {**VSCODE_LIKE, "workspace": {"workspaceEdit": {"documentChanges": True}}}
    rich = connect(capabilities=versioned, initializationOptions={"python": "/no/python"})
    rich.open(path)
    rich.open(plain, text)
    assert "a\\_\\*b\\*" in wait_for(lambda: rich.hover(path, DEF_LINE))
    (edit,) = [each["edit"] for each in rich.actions(plain, 1) if "edit" in each]
    assert edit == {"documentChanges": [{"textDocument": {"uri": plain.as_uri(), "version": 0}, "edits": edits}]}
