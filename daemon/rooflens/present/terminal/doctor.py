"""The doctor's findings as plain text."""

from __future__ import annotations

import itertools
import textwrap

from rooflens.model.doctor import DoctorResponse, Finding
from rooflens.present import text, width


def diagnosis(answer: DoctorResponse) -> str:
    sections = [
        "\n".join([text.one_line(f"Target {target}" if target else "Files"), *map(_entry, findings)])
        for target, findings in itertools.groupby(answer.checks, lambda finding: finding.target)
    ]
    return text.paragraphs([*sections, text.one_line(_verdict(answer))])


def _entry(finding: Finding) -> str:
    head = f"  {'FAILED' if finding.status == 'failed' else finding.status:<9}{finding.name:<15}"
    lines = [
        line
        for sentence in filter(None, (finding.found, finding.remedy))
        for line in textwrap.wrap(
            text.one_line(sentence),
            width.at_most(text.WIDTH) - len(head),
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]
    return head + f"\n{' ' * len(head)}".join(lines)


def _verdict(answer: DoctorResponse) -> str:
    failed = [each.name + text.on(each.target or "") for each in answer.checks if each.status == "failed"]
    ready = [f"Kernels can run on: {', '.join(answer.ready)}."] if answer.ready else []
    return " ".join([*ready, f"To mend: {', '.join(failed)}." if failed else "Nothing that was checked is broken."])
