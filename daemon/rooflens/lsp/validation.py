"""Checks JSON against lsprotocol's types. Its own converter would take `null` for a URI, and "3" for a line."""

from __future__ import annotations

import enum
import typing
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any
from urllib.parse import urlsplit

from lsprotocol import types
from pydantic.alias_generators import to_camel

_SCALARS = {str: "a string", int: "an integer", bool: "true or false", NoneType: "null"}
_URIS = ("uri", "root_uri")


def find_mismatch(value: Any, expected: Any, name: str) -> str | None:
    """Says what is wrong with `value`, which is called `name`. Unknown fields are allowed, as LSP asks."""
    options = typing.get_args(expected)
    if typing.get_origin(expected) in (typing.Union, UnionType):
        found = [find_mismatch(value, each, name) for each in options]
        return found[0] if all(found) else None
    if typing.get_origin(expected) is Sequence:
        if not isinstance(value, list):
            return f"{name} must be an array"
        return next(filter(None, (find_mismatch(v, options[0], f"{name}[{n}]") for n, v in enumerate(value))), None)
    if isinstance(expected, enum.EnumMeta):
        expected = int if issubclass(expected, int) else str
    if expected in _SCALARS:
        return None if type(value) is expected else f"{name} must be {_SCALARS[expected]}"
    return _find_in_object(value, expected, name) if hasattr(expected, "__attrs_attrs__") else None


def _find_in_object(value: Any, expected: Any, name: str) -> str | None:
    if value == []:  # Lua has one empty table for both
        value = {}
    if not isinstance(value, dict):
        return f"{name} must be an object"
    if expected is types.ClientCapabilities:  # editors bend these, and a refusal would leave them with no server
        return None
    for field in expected.__attrs_attrs__:
        key = to_camel(field.name)
        if key not in value:
            if field.default is not None:
                return f"{name}.{key} is missing"
        elif mismatch := find_mismatch(value[key], field.type, f"{name}.{key}"):
            return mismatch
        elif field.name in _URIS and value[key] and not _is_uri(value[key]):
            return f"{name}.{key} must be a URI"
    return None


def _is_uri(text: str) -> bool:
    try:
        return bool(urlsplit(text).scheme)
    except ValueError:
        return False
