"""Lets a use case that is cut short still return what it has found."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from rooflens.errors import CannotRun
from rooflens.model.response import Response


@contextlib.contextmanager
def keeping_errors(response: Response) -> Iterator[None]:
    """A failure or a cancellation inside goes into `response`, and the fields that were filled so far stay."""
    try:
        yield
    except CannotRun as error:
        response.error = str(error)
    except asyncio.CancelledError:
        response.cancel()
