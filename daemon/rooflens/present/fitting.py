"""Fits a line of parts into a width, by giving up what matters least."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rooflens.present import text

SEPARATOR = " · "
LENS_COLUMNS = 100
HINT_COLUMNS = 43  # VS Code cuts an inlay hint there


@dataclass(frozen=True)
class Part:
    """`weights` has one for each of its `forms`, longest first. The lightest form of any part goes first."""

    forms: tuple[str, ...]
    weights: tuple[float, ...]
    is_caveat: bool = False  # nothing lighter is shown without it


def part(*weighted: tuple[str, float], is_caveat: bool = False) -> Part:
    forms, weights = zip(*weighted)
    return Part(tuple(map(text.label, forms)), weights, is_caveat)


def choose(parts: Sequence[Part], columns: int | None) -> list[str | None]:
    """The form of each part, or None where it is left out. One part always stays."""
    chosen = [0] * len(parts)

    def forms() -> list[str | None]:
        return [each.forms[at] if at < len(each.forms) else None for each, at in zip(parts, chosen)]

    def fits() -> bool:
        return columns is None or len(join(forms())) <= columns

    given_up = []
    for _, index in sorted((weight, index) for index, each in enumerate(parts) for weight in each.weights)[:-1]:
        if fits():
            break
        chosen[index] += 1
        given_up.append(index)
    for index in reversed(given_up):  # giving up a long part may have made room for a short one
        chosen[index] -= 1
        chosen[index] += not fits()
        if parts[index].is_caveat and forms()[index] is None:
            break
    return forms()


def fit(parts: Sequence[Part], columns: int | None) -> str:
    line = join(choose(parts, columns))
    return text.one_line(line, columns or len(line))


def join(forms: Sequence[str | None]) -> str:
    return SEPARATOR.join(filter(None, forms))
