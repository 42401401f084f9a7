"""Find slow machines, by comparing a reference's time across hosts and GPUs with the same driver and libraries."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.history.limits import limits_of
from forgekernel.history.records import Finding, Point, Series, Setting
from forgekernel.history.track import reference_setup

_NIGHTS = 60
_RECENT = 3


class _Machine(NamedTuple):
    host: str | None
    gpu_uuid: str | None
    driver: str | None


class _Evidence(NamedTuple):
    excess: float
    slow: bool
    has_peers: bool
    since: str
    contended: bool


def machine_name(place: Setting | _Machine) -> str:
    return f"{place.host} ({place.gpu_uuid})" if place.gpu_uuid else str(place.host)


def machine_findings(series: Sequence[Series]) -> list[Finding]:
    """A machine is slow if most of the references that it has run lately are."""
    alike: dict[object, list[Point]] = {}
    for each in series:
        key = each.key
        subject = key.op, key.workload, key.definition, key.hardware, key.phase, key.regime, key.window
        for point in each.points[-_NIGHTS:]:
            if point.reference_ms:
                alike.setdefault((subject, reference_setup(point.setting)), []).append(point)
    recent = {point.run for each in series for point in each.points[-_RECENT:]}
    evidence: dict[_Machine, list[_Evidence]] = {}
    for points in alike.values():
        by_machine: dict[_Machine, list[Point]] = {}
        for point in sorted(points, key=lambda each: each.created):
            setting = point.setting
            by_machine.setdefault(_Machine(setting.host, setting.gpu_uuid, setting.driver), []).append(point)
        usual = {machine: _level(own) for machine, own in by_machine.items()}
        for machine, own in by_machine.items():
            peers = [level for other, level in usual.items() if other != machine]
            if own[-1].run in recent and (seen := _compared(own, peers)):
                evidence.setdefault(machine, []).append(seen)
    return [
        _finding(machine, seen) for machine, seen in evidence.items() if 2 * sum(each.slow for each in seen) > len(seen)
    ]


def _level(points: Sequence[Point]) -> float:
    return statistics.median_low(math.log(each.reference_ms or 1.0) for each in points)


def _compared(own: list[Point], peers: list[float]) -> _Evidence | None:
    """Compare a machine's latest times with other machines' or, if there are none, with its own earlier nights."""
    latest = [each for each in own if each.run == own[-1].run]
    earlier = [each for each in own if each.run != own[-1].run]
    if not peers and not earlier:
        return None
    usual, least = statistics.median(peers) if peers else _level(earlier), limits_of(own[0].key).time_change
    start = len(own) - 1
    while start and _level([own[start - 1]]) - usual > least:
        start -= 1
    excess = _level(latest) - usual
    return _Evidence(excess, excess > least, bool(peers), own[start].created, any(each.contended for each in latest))


def _finding(machine: _Machine, seen: list[_Evidence]) -> Finding:
    slow = [each for each in seen if each.slow]
    size, since = math.expm1(statistics.median(each.excess for each in slow)), min(each.since for each in slow)
    subject = machine_name(machine)
    against = "on the other machines" if any(each.has_peers for each in slow) else "they did there before"
    driver = f" with driver {machine.driver}" if machine.driver else ""
    sentence = (
        f"{subject} is slow, since {since[:10]}: the same references take {size:.1%} longer than {against}{driver} "
        f"({len(slow)} of {len(seen)} compared)."
    )
    if any(each.contended for each in slow):
        sentence += " Another process was on its GPU."
    return Finding(
        kind="machine", problem="slow", red=False, subject=subject, sentence=sentence, since=since, size=size
    )
