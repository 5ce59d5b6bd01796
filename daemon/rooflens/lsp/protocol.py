"""Refuses the messages that JSON-RPC and LSP do not allow. pygls alone would leave such a request unanswered."""

from __future__ import annotations

import json
import logging
from typing import Any

from lsprotocol import types
from lsprotocol.types import ErrorCodes
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol

from rooflens.lsp.validation import find_mismatch
from rooflens.worker.common import working_folder

_PARSE_ERRORS = (json.JSONDecodeError, UnicodeDecodeError, RecursionError)
_WITHOUT_PARAMS = (types.SHUTDOWN, types.EXIT)
_HANDLED_BY_PYGLS = (
    types.CANCEL_REQUEST,
    types.SET_TRACE,
    types.WINDOW_WORK_DONE_PROGRESS_CANCEL,
    types.WORKSPACE_EXECUTE_COMMAND,
)

log = logging.getLogger(__name__)


class _RefusedMessage(Exception):
    def __init__(self, code: ErrorCodes, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class CheckedProtocol(LanguageServerProtocol):
    _is_initialized = False
    _is_shutting_down = False

    def structure_message(self, data: dict[str, Any]) -> dict[str, Any]:
        """pygls calls this on every object in a message, nested ones too, so the work is left to `handle_message`."""
        return data

    def handle_message(self, message: Any) -> None:
        working_folder.reenter()  # the project's folder may have been deleted and made again
        fields = message if isinstance(message, dict) else {}
        is_notification = isinstance(fields.get("method"), str) and "id" not in fields
        request_id = fields["id"] if type(fields.get("id")) in (int, str) else None
        if "method" not in fields and ("result" in fields or "error" in fields):
            self._handle_answer(request_id, fields)
            return
        try:
            if fields.get("jsonrpc") != self.VERSION or not isinstance(fields.get("method"), str):
                raise _RefusedMessage(ErrorCodes.InvalidRequest, 'A message needs "jsonrpc": "2.0" and a method.')
            if request_id is None and not is_notification:
                raise _RefusedMessage(ErrorCodes.InvalidRequest, "A request's id must be an integer or a string.")
            call = self._read_call(fields, is_notification)
        except _RefusedMessage as refusal:
            if is_notification:
                log.warning("Dropped the notification %.80r. %s", fields["method"], refusal)
            else:
                self.refuse(request_id, refusal.code, str(refusal))
            return
        self._is_shutting_down |= call.method == types.SHUTDOWN
        super().handle_message(call)
        self._is_initialized |= call.method == types.INITIALIZE

    def refuse(self, request_id: int | str | None, code: ErrorCodes, reason: str) -> None:
        log.warning("Refused the request %.80r. %s", request_id, reason)
        self._send_data({"jsonrpc": self.VERSION, "id": request_id, "error": {"code": code, "message": reason}})

    def _read_call(self, fields: dict[str, Any], is_notification: bool) -> Any:
        method = fields["method"]
        self._check_order(method)
        is_handled = method in self.fm.features or method in _HANDLED_BY_PYGLS
        if not is_handled or is_notification != (self.get_result_type(method) is None):
            kind = "notification" if is_notification else "request"
            raise _RefusedMessage(ErrorCodes.MethodNotFound, f"Rooflens has no {kind} {method[:80]!r}.")
        call_type, _, params_type, _ = types.METHOD_TO_TYPES[method]
        given = fields.get("params")
        params = None if method in _WITHOUT_PARAMS else {} if given is None else given
        if params is not None and (mismatch := find_mismatch(params, params_type, "params")):
            raise _RefusedMessage(ErrorCodes.InvalidParams, f"{mismatch}.")
        try:
            call: Any = self._converter.structure({**fields, "params": params}, call_type)
        except Exception as error:  # lsprotocol's hooks raise whatever the value happens to cause
            raise _RefusedMessage(ErrorCodes.InvalidParams, f"params is invalid: {_first_cause(error)}") from error
        if method == types.WORKSPACE_EXECUTE_COMMAND and call.params.command not in self.fm.commands:
            raise _RefusedMessage(ErrorCodes.InvalidParams, f"Rooflens has no command {call.params.command[:80]!r}.")
        if method == types.TEXT_DOCUMENT_DID_CHANGE:
            uri = call.params.text_document.uri
            if self.workspace.get_text_document(uri).version is None:
                raise _RefusedMessage(ErrorCodes.InvalidParams, f"{uri[:200]!r} is not open.")
        return call

    def _check_order(self, method: str) -> None:
        if method == types.EXIT:
            return
        if self._is_shutting_down:
            raise _RefusedMessage(ErrorCodes.InvalidRequest, "The server has shut down. Only `exit` may follow.")
        if method == types.INITIALIZE and self._is_initialized:
            raise _RefusedMessage(ErrorCodes.InvalidRequest, "`initialize` may be sent only once.")
        if method != types.INITIALIZE and not self._is_initialized:
            raise _RefusedMessage(ErrorCodes.ServerNotInitialized, "Send `initialize` first.")

    def _handle_answer(self, request_id: int | str | None, fields: dict[str, Any]) -> None:
        """An answer that cannot be read counts as an error, so that nothing waits for it."""
        if request_id is None or request_id not in self._result_types:
            log.warning("Dropped an answer to the unknown request %.80r.", request_id)
            return
        answer_type = self._result_types.pop(request_id)
        try:
            if fields.get("error") is not None:
                raise ValueError(fields["error"])
            result = self._converter.structure(fields, answer_type).result if answer_type else fields["result"]
        except Exception as error:
            self._handle_response(request_id, error=types.ResponseError(ErrorCodes.InternalError, _first_cause(error)))
        else:
            self._handle_response(request_id, result)


class CheckedServer(LanguageServer):
    protocol: CheckedProtocol

    def report_server_error(self, error: Exception, source: Any) -> None:
        if source is JsonRpcException and isinstance(error, _PARSE_ERRORS):
            self.protocol.refuse(None, ErrorCodes.ParseError, f"The message is not JSON: {_first_cause(error)}")
        else:
            super().report_server_error(error, source)


def hide_parse_tracebacks() -> None:
    """pygls logs one before it reports the error, and the refusal says enough."""
    logging.getLogger("pygls.server").addFilter(
        lambda record: not (record.exc_info and isinstance(record.exc_info[1], _PARSE_ERRORS))
    )


def _first_cause(error: BaseException) -> str:
    while nested := getattr(error, "exceptions", None):
        error = nested[0]
    return str(error)[:200]
