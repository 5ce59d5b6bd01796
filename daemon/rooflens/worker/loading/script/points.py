"""The points of a `perf_report`: each x value and provider of each of its configurations."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rooflens.worker.failures import UsageError
from rooflens.worker.loading import sweeps
from rooflens.worker.loading.script import providers
from rooflens.worker.protocol import Scalar

PLOT = "plot"  # the parameter that tells apart configurations which nothing else does


@dataclass
class ReportConfig:
    """One triton.testing.Benchmark, as one call of `run` would go through it."""

    source: Any
    function: Any
    constants: dict[str, Any]  # its `args`, and the keywords of `run`
    state: Any  # the script's, at that call

    @property
    def providers(self) -> dict[str, Any]:
        """By their names, which are the values themselves unless those cannot be told apart."""
        values = list(self.source.line_vals)
        names = [str(sweeps.to_scalar(value)) for value in values]
        return dict(zip(names if len(set(names)) == len(names) else map(str, self.source.line_names), values))

    def x_values(self) -> list[dict[str, Any]]:
        names = list(self.source.x_names)
        rows = [x if isinstance(x, (list, tuple)) else [x] * len(names) for x in self.source.x_vals]
        if odd := [row for row in rows if len(row) != len(names)]:
            raise UsageError(f"The x value {odd[0]!r:.80} does not fit the x names {names}. Give one value for each.")
        return [dict(zip(names, row)) for row in rows]


@dataclass
class ReportPoint:
    configuration: ReportConfig
    keywords: dict[str, Any]  # all but the provider
    provider: str
    params: dict[str, Scalar]

    def missing_arguments(self) -> list[str]:
        """Those that the function requires, and that another file may pass to `run`."""
        given = {*self.keywords, self.configuration.source.line_arg}
        signature = inspect.signature(self.configuration.function, follow_wrapped=False)
        named = (
            each for each in signature.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        )
        return [each.name for each in named if each.default is each.empty and each.name not in given]


def points_of(
    configurations: list[ReportConfig], sweep: Mapping[str, list[Scalar]], only_last: bool
) -> list[ReportPoint]:
    """With `only_last`, each configuration gives its last x value, and ends with a provider that is no reference."""
    labels = _labels(configurations)
    points: dict[str, ReportPoint] = {}
    for wanted in sweeps.points_of(
        {key: values for key, values in sweep.items() if _takes(configurations, labels, key)}
    ):
        for configuration, label in _chosen(configurations, labels, wanted):
            line, x_values = configuration.source.line_arg, _x_values(configuration, wanted)
            constants = {
                key: sweeps.from_scalar(value, [_declared(configuration, key)])
                for key, value in wanted.items()
                if key not in (line, *configuration.source.x_names) and _takes([configuration], [], key)
            }
            # A kernel runs before its reference, which is skipped if the kernel's size proves too large.
            names = sorted(configuration.providers, key=lambda name: providers.is_named_as_reference(name) != only_last)
            for x in x_values[-1:] if only_last else x_values:
                for name in (name for name in names if name == str(wanted.get(line, name))):
                    value = sweeps.to_scalar(configuration.providers[name])
                    params = {**sweeps.to_params(x), **label, **sweeps.to_params(constants)}
                    params[line] = value if str(value) == name else name
                    point = ReportPoint(configuration, {**x, **configuration.constants, **constants}, name, params)
                    points.setdefault(ascii(params), point)
    if len(points) > sweeps.MAX_SWEEP_POINTS:
        raise UsageError(f"The report has more than {sweeps.MAX_SWEEP_POINTS:,} points. Choose some with --sweep.")
    if not points:
        known = ", ".join(dict.fromkeys(name for each in configurations for name in each.providers))
        raise UsageError(f"The report has no such point. Its providers are {known or 'none'}.")
    return list(points.values())


def _labels(configurations: list[ReportConfig]) -> list[dict[str, Scalar]]:
    """For each, the constants that differ among them, and its plot's name where those are not enough."""
    shown = [sweeps.to_params(each.constants) for each in configurations]
    labels = [
        {key: value for key, value in own.items() if any(other.get(key) != value for other in shown)} for own in shown
    ]
    groups = collections.defaultdict(list)
    for configuration, label in zip(configurations, labels):
        groups[ascii([label, list(configuration.source.x_names), configuration.source.line_arg])].append(
            (configuration, label)
        )
    for group in (each for each in groups.values() if len(each) > 1):
        names = [str(sweeps.to_scalar(configuration.source.plot_name)) for configuration, _ in group]
        for position, (name, (_, label)) in enumerate(zip(names, group), 1):
            label[PLOT] = name if names.count(name) == 1 else position
    return labels


def _takes(configurations: list[ReportConfig], labels: list[dict[str, Scalar]], key: str) -> bool:
    return any(key in label for label in labels) or any(
        key
        in (*each.source.x_names, each.source.line_arg, *each.constants, *inspect.signature(each.function).parameters)
        for each in configurations
    )


def _declared(configuration: ReportConfig, key: str) -> Any:
    default = getattr(inspect.signature(configuration.function).parameters.get(key), "default", None)
    return configuration.constants.get(key, default)


def _chosen(
    configurations: list[ReportConfig], labels: list[dict[str, Scalar]], wanted: dict[str, Scalar]
) -> list[tuple[ReportConfig, dict[str, Scalar]]]:
    """A value that some configurations already have selects those. Any other replaces the value in all."""
    chosen = list(zip(configurations, labels))
    for key, value in wanted.items():
        chosen = [each for each in chosen if key in each[1] and each[1][key] == value] or chosen
    return chosen


def _x_values(configuration: ReportConfig, wanted: dict[str, Scalar]) -> list[dict[str, Any]]:
    declared = configuration.x_values()
    given = {
        key: sweeps.from_scalar(value, [x[key] for x in declared])
        for key, value in wanted.items()
        if key in configuration.source.x_names
    }
    if given and not any(isinstance(x, (list, tuple)) for x in configuration.source.x_vals):
        # As in Triton, one value goes to every name.
        return [{name: given.get(name, next(iter(given.values()))) for name in configuration.source.x_names}]
    return [{**x, **given} for x in declared]
