"""Chart axes, which map values to fractions of the axis's length and have round ticks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass
class Scale:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    def fraction(self, value: float) -> float:
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def value(self, fraction: float) -> float:
        if self.is_log:
            return self.low * math.pow(self.high / self.low, fraction)
        return self.low + fraction * (self.high - self.low)


def plain(value: float) -> str:
    """Formats a number with no trailing zeros, and with an exponent only where that is much shorter."""
    return f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:.6g}".replace("e-0", "e-").replace("e+0", "e")


def time(microseconds: float) -> str:
    size, unit = next((u for u in ((1e6, "s"), (1e3, "ms"), (1, "µs")) if microseconds >= u[0]), (1e-3, "ns"))
    return f"{plain(microseconds / size)} {unit}" if microseconds else "0"


def logarithmic(title: str, values: Sequence[float], show: Callable[[float], str] = plain, room: float = 1.3) -> Scale:
    low, high = min(values) / room, max(values) * room
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks: list[float] = []
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [tick for power in powers for step in steps if low <= (tick := float(f"{step}e{power}")) <= high]
        if len(ticks) >= 4:
            break
    return Scale(title, low, high, {tick: show(tick) for tick in ticks}, is_log=True)


def linear(title: str, low: float, high: float, show: Callable[[float], str] = plain, least_step: float = 0) -> Scale:
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = max(next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough), least_step)
    ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Scale(title, low, high, {tick: show(tick) for tick in ticks})


def of_times(title: str, microseconds: Sequence[float], least_span: float) -> Scale:
    """A time axis. `least_span` is a fraction of the longest time, and keeps noise from filling the axis."""
    low, high = min(microseconds), max(microseconds)
    if high > 4 * low:
        return logarithmic(f"{title} (log)", microseconds, time)
    margin = max(0.1 * (high - low), (least_span * high - (high - low)) / 2)
    return linear(title, max(low - margin, 0), high + margin, time)


def of_shares(percents: Sequence[float]) -> Scale:
    """An axis that ends near the largest share, and is logarithmic where small ones would lie flat on it."""
    low, high = min(percents), max(percents)
    if high > 8 * low:
        return logarithmic("Of roofline (%, log)", percents)
    return linear("Of roofline (%)", 0, 1.08 * (max(high, 100) if high > 60 else high))


def ordinal(title: str, names: Sequence[str]) -> Scale:
    return Scale(title, -0.5, len(names) - 0.5, dict(enumerate(names)))
