"""Draw a panel for each kernel, with its workloads' speed-ups and intervals on one axis."""

from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.history.records import Point
from forgekernel.nightly.records import GateRun, Night
from forgekernel.report.overview import latest_of
from forgekernel.report.page.scales import Linear


class Panel(NamedTuple):
    points: list[Point]
    axis: Linear
    # None in a page made from history.
    gate: GateRun | None

    @property
    def unmeasured(self) -> list[str]:
        measured = {each.key.workload for each in self.points}
        return [name for name in self.gate.workloads if name not in measured] if self.gate else []


def panels_of(night: Night | None, latest: Sequence[Point]) -> list[Panel]:
    """Red ones first."""
    if night:
        panels = [_panel(latest_of(gate.points), gate) for gate in night.gates if gate.points]
    else:
        groups: dict[tuple[object, ...], list[Point]] = {}
        for point in latest:
            if (key := point.key).source != "baseline":
                groups.setdefault((key.op, key.candidate, key.backend, key.hardware, key.source), []).append(point)
        panels = [_panel(points, None) for points in groups.values()]
    return sorted(panels, key=lambda panel: not any(each.red for each in panel.points))


def _panel(points: list[Point], gate: GateRun | None) -> Panel:
    values = [
        value for each in points for value in (each.speedup, each.speedup_low, each.speedup_high, each.min_speedup)
    ]
    ordered = sorted(points, key=lambda each: (each.key.workload, each.key.regime))
    return Panel(ordered, Linear.around([1.0, *filter(None, values)], least_span=0.06), gate)
