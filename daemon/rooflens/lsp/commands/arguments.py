"""The one JSON object that each command takes, and the kernel that it means."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rooflens.config.settings import Settings
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun, explain_invalid
from rooflens.lsp.client import Editor
from rooflens.lsp.documents import Document, path_of
from rooflens.lsp.state import SessionState
from rooflens.model.baselines import BaselineAction
from rooflens.service.source_files import read_source
from rooflens.worker.protocol import BenchJob

_Model = TypeVar("_Model", bound=BaseModel)


class Arguments(Settings):
    uri: str | None = None
    kernel: str | None = None
    line: int | None = None  # from 0, as in LSP
    against: str | None = None
    block: int | None = None
    show: bool = True


class BaselineArguments(Arguments):
    action: BaselineAction = "show"


def parse(raw: tuple[Any, ...]) -> Arguments:
    return parse_as(Arguments, raw)


def parse_as(kind: type[_Model], raw: tuple[Any, ...]) -> _Model:
    try:
        return kind.model_validate(raw[0] if raw and raw[0] is not None else {})
    except ValidationError as error:
        raise CannotRun(f"The command takes one JSON object. Correct {explain_invalid(error)}.") from error


def document_of(state: SessionState, arguments: Arguments) -> Document:
    uri = arguments.uri
    if uri is None:
        raise CannotRun('The command takes one JSON object, such as {"uri": "file:///…/k.py", "kernel": "name"}.')
    path = path_of(uri)
    if path is None:
        raise CannotRun(f"{uri} is not a file. Save it first.")
    return state.documents.get(path) or Document(uri, path, read_source(path), "utf-16")


def kernel_of(document: Document, arguments: Arguments) -> Runnable | None:
    kernels = document.outline.kernels
    if not kernels:
        raise CannotRun(f"{document.path.name} has no kernels. Put @rooflens.benchmark(args=...) on a function.")
    if arguments.kernel is not None:
        kernel = document.outline.kernel(arguments.kernel)
        if kernel is None:
            names = ", ".join(kernel.id for kernel in kernels)
            raise CannotRun(f"{document.path.name} has no kernel {arguments.kernel!r}. It has: {names}.")
        return kernel
    if arguments.line is not None:
        kernel = document.kernel_at(arguments.line + 1) or (kernels[0] if len(kernels) == 1 else None)
        if kernel is None:
            raise CannotRun("The cursor is not in a kernel. Move it into one, or benchmark the whole file.")
        return kernel
    return None


def source_of(state: SessionState, editor: Editor, arguments: Arguments) -> BenchJob:
    """The kernel that the arguments mean, with the editor's unsaved text."""
    document = document_of(state, arguments)
    kernel, path = kernel_of(document, arguments), str(document.path)
    root, cwd = editor.folders(document.path)
    buffers = {**state.buffers(), path: document.text}
    return BenchJob(path, str(root), str(cwd), buffers, lines=[kernel.first_line, kernel.line] if kernel else None)
