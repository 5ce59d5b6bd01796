"""What a source file mentions. Found by pattern, since the target's Python may have syntax that ours lacks."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_NAMES = r"(?:\([^()]{0,10000}\)|(?:\\\n|[^\n;])+)"
_IMPORT = re.compile(rf"(?:^|[;:])[ \t]*(?:from[ \t]*(\.*)[ \t]*([\w.]*)[ \t\\\n]*)?\bimport\b[ \t]*({_NAMES})", re.M)
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*\\?["<]([^">\\\n\0]{1,300})')
_COMMENT_OR_STRING = re.compile(r"""#.*|"((?:[^"\\\n]|\\.){0,300})"|'((?:[^'\\\n]|\\.){0,300})'""")
_IMPORTS_BY_NAME = re.compile(r"import_module|__import__|run_module|iter_modules|walk_packages")
_ALTERS_PATH = re.compile(r"sys\.path|addsitedir|from sys import.*\bpath")


class Import(NamedTuple):
    level: int  # the dots before a relative one
    parts: tuple[str, ...]  # the last may be a name in a module, not a module


class References(NamedTuple):
    imports: tuple[Import, ...]
    includes: tuple[str, ...]
    strings: tuple[str, ...]
    imports_by_name: bool
    alters_path: bool


def in_native(text: str) -> References:
    return References((), tuple(dict.fromkeys(_INCLUDE.findall(text))), (), False, False)


@lru_cache(maxsize=512)
def in_python(text: str) -> References:
    imports = []
    for dots, module, names in _IMPORT.findall(_COMMENT_OR_STRING.sub(_without_comment, text)):
        for name in re.findall(r"(?:^|[,(])[\s\\]*([\w.]+|\*)", names):
            imports.append(Import(len(dots), tuple(filter(None, f"{module}.{name}".split(".")))))
    strings = (double or single for double, single in _COMMENT_OR_STRING.findall(text))
    return References(
        tuple(dict.fromkeys(imports)),
        in_native(text).includes,  # as in the sources of load_inline
        tuple(dict.fromkeys(each for each in strings if each and "\0" not in each)),
        bool(_IMPORTS_BY_NAME.search(text)),
        bool(_ALTERS_PATH.search(text)),
    )


def _without_comment(found: re.Match[str]) -> str:
    return "" if found[0].startswith("#") else found[0]
