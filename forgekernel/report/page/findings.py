"""Group related findings under one heading, with the chart of the worst."""

from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.history.records import Finding, Trends
from forgekernel.report.page.trend import Chart, chart_of
from forgekernel.report.wording import claim


class Case(NamedTuple):
    claim: str
    # The worst first.
    findings: list[Finding]
    chart: Chart | None
    # It began with the series, so nothing is known of before.
    is_first: bool


def cases_of(findings: Sequence[Finding], trends: Trends) -> list[Case]:
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for each in findings:
        story = (each.subject, each.key and each.key.op, each.problem, each.red, each.shape, (each.size or 0) < 0)
        groups.setdefault((*story, (each.since or "")[:10], *each.differences), []).append(each)
    series = {each.key: each for each in trends.series}
    cases = []
    for group in groups.values():
        group.sort(key=lambda each: -abs(each.size or 0))
        worst = group[0]
        chart, is_first = None, False
        if worst.key in series:
            is_first = series[worst.key].points[0].created == worst.since
            is_target = worst.kind == "reference" and worst.subject == series[worst.key].points[-1].setting.reference
            chart = chart_of(series[worst.key], "reference_ms" if is_target else None, worst)
        cases.append(
            Case(claim(worst, up_to=len(group) > 1), group, chart if chart and chart.ticks else None, is_first)
        )
    return cases
