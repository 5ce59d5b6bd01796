"""Changes to another library's attributes, which can all be undone."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    def replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def around(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        """`hook` is given the original function, and then the call's arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        self.replace(owner, name, hooked)

    def before(self, owner: Any, name: str, hook: Callable[..., object]) -> None:
        def call_first(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            hook(*args, **kwargs)
            return original(*args, **kwargs)

        self.around(owner, name, call_first)
