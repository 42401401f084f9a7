"""Group the readings of one workload on one kind of hardware, which can be compared with each other."""

from collections.abc import Sequence
from typing import NamedTuple

from forgekernel.archive.records import Reading
from forgekernel.history.records import Point, SeriesKey
from forgekernel.nightly.records import Night
from forgekernel.report.terminal import number
from forgekernel.report.wording import is_cpu
from forgekernel.worker.windows import NAMES as WINDOWS


class Side(NamedTuple):
    name: str
    is_ours: bool
    # When it was read, unless tonight.
    origin: str | None
    reading: Reading | None
    # Why there is no reading.
    missing: str | None = None


class Step(NamedTuple):
    key: SeriesKey
    sides: list[Side]

    @property
    def hardware(self) -> str:
        return self.key.hardware

    @property
    def on_cpu(self) -> bool:
        return is_cpu(self.key.hardware)

    @property
    def longest_ms(self) -> float:
        readings = [side.reading for side in self.sides if side.reading]
        return max((time_ms for each in readings for time_ms in each.windows.values() if time_ms), default=1.0)

    @property
    def most_bytes(self) -> int:
        return max((side.reading.peak_memory_bytes for side in self.sides if side.reading), default=0) or 1

    @property
    def gaps(self) -> dict[tuple[str, str], list[str]]:
        """The windows that were not read, by side and reason."""
        found: dict[tuple[str, str], list[str]] = {}
        for side in self.sides:
            for window in WINDOWS:
                if side.reading and side.reading.windows.get(window) is None:
                    reason = side.reading.missing.get(window, "No reason was recorded.")
                    found.setdefault((side.name, reason), []).append(window)
        return found


def size_text(size_bytes: int) -> str:
    unit, scale = next(each for each in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 0)) if size_bytes >= each[1])
    return f"{number(size_bytes / scale, 3) if scale else size_bytes} {unit}"


def steps_of(night: Night | None, latest: Sequence[Point]) -> list[Step]:
    """Red ones first. The windows are read in bursts, so a candidate has one reading for both regimes."""
    steps: dict[tuple[object, ...], tuple[SeriesKey, dict[tuple[object, ...], Side]]] = {}

    def add(key: SeriesKey, identity: tuple[object, ...], side: Side) -> None:
        place = (key.op, key.workload, key.definition, key.hardware, key.phase, key.simulated)
        sides = steps.setdefault(place, (key, {}))[1]
        if identity not in sides or (side.reading and not sides[identity].reading):
            sides[identity] = side

    for point in sorted(latest, key=lambda each: (not each.red, each.key.source == "baseline", each.key.regime)):
        key = point.key
        name = f"{key.candidate} on {key.backend}" if key.backend else key.candidate
        origin = None if night else f"{key.source}, {point.created[:10]}"
        is_ours = not key.is_reference and key.source != "baseline"
        missing = None if point.reading else point.reason or "This result has no reading of the windows."
        add(key, (name, key.source), Side(name, is_ours, origin, point.reading, missing))
    for gate in night.gates if night else ():
        keys = {point.key.workload: point.key for point in gate.points}
        for each in gate.archived:
            if each.workload in keys:
                add(keys[each.workload], (each.reference,), Side(each.reference, False, "archived", each.reading))
    return [Step(key, list(sides.values())) for key, sides in steps.values()]
