"""Read earlier nights' results from history for a nightly run, and add this night's."""

import functools
from collections.abc import Callable, Sequence

from forgekernel.errors import ForgeError
from forgekernel.history import nights, store
from forgekernel.history.analysis import analyse, series_of
from forgekernel.history.machines import machine_name
from forgekernel.history.outline import Outline
from forgekernel.history.records import (
    Acceptance,
    Finding,
    GateRecord,
    LostTarget,
    NightRecord,
    Point,
    Series,
    SeriesKey,
    Trends,
)
from forgekernel.nightly.records import GateRun
from forgekernel.workspace import Workspace


def settled_points(gates: Sequence[GateRun]) -> list[Point]:
    """Return the points of gates that reached a verdict. Other gates add none, so they cannot clear a red series."""
    return [point for gate in gates if gate.status not in ("pending", "error") for point in gate.judged_points]


class Past:
    def __init__(self, workspace: Workspace, night: str) -> None:
        self._folder, self._night = workspace.history_folder(), night
        self._limit_gb = workspace.config().history_limit_gb
        self._series: dict[str, dict[SeriesKey, Series]] = {}
        self._acceptances: dict[str, list[Acceptance]] = {}
        self.notes: list[str] = []

    def of(self, op: str) -> dict[SeriesKey, Series]:
        """Return an operator's series, without this night's own points."""
        if op not in self._series:
            stored = store.read(self._folder, [op], self._limit_gb, Outline())
            earlier = (each for each in stored.points if each.run != self._night)
            self._series[op] = {each.key: each for each in series_of(earlier, stored.acceptances)}
            self._acceptances[op] = stored.acceptances
        return self._series[op]

    @functools.cached_property
    def _nights(self) -> list[NightRecord]:
        return [each for each in nights.read(self._folder) if each.run != self._night]

    def records_of(self, run: GateRun) -> list[GateRecord]:
        """Return how the same gate ended on earlier nights, oldest first."""
        names = "op", "candidate", "backend", "workloads", "regimes"
        gates = (gate for night in self._nights for gate in night.gates)
        return [gate for gate in gates if all(getattr(gate, name) == getattr(run, name) for name in names)]

    def last_target(self, op: str, workload: str, hardware: str, backend: str | None) -> LostTarget | None:
        """Return the workload's target on the last night that timed any kernel on it. `backend` is a key's."""
        timed = [
            point
            for key, series in self.of(op).items()
            if (key.source, key.workload, key.hardware, key.backend) == ("nightly", workload, hardware, backend)
            for point in series.points
            if point.setting.reference
        ]
        if not timed:
            return None
        last = max(timed, key=lambda each: each.created)
        return LostTarget(
            workload=workload, hardware=hardware, reference=str(last.setting.reference), seen=last.created
        )

    def acceptances(self, op: str) -> list[Acceptance]:
        self.of(op)
        return self._acceptances[op]

    def keep(self, gates: Sequence[GateRun]) -> bool:
        """Write the gates' results to history, and return whether that succeeded."""
        return self._written(lambda: store.write(self._folder, settled_points(gates)))

    def keep_night(self, record: NightRecord) -> bool:
        return self._written(lambda: nights.write(self._folder, record))

    def _written(self, write: Callable[[], None]) -> bool:
        try:
            write()
        except ForgeError as error:
            self.notes.append(f"Results of this night are not in history, so later nights cannot use them. {error}")
            return False
        return True

    def trends(self, gates: Sequence[GateRun]) -> tuple[Trends, list[Finding]]:
        """All of history with this night, and the findings that this night bears on."""
        ops = {gate.op for gate in gates}
        try:
            ops.update(store.folders_in(self._folder))
        except ForgeError as error:
            self.notes.append(f"The trends of other operators are left out. {error}")
        series: list[Series] = []
        for op in sorted(ops):
            self._series.pop(op, None)  # the night's baselines have been added since it was read
            try:
                series += self.of(op).values()
            except ForgeError as error:
                self.notes.append(f"The trends of {op} are left out. {error}")
        tonight = settled_points(gates)
        trends = analyse(
            [*(point for each in series for point in each.points), *tonight],
            [acceptance for each in series for acceptance in each.acceptances],
        )
        keys, machines = {each.key for each in tonight}, {machine_name(each.setting) for each in tonight}
        return trends, [each for each in trends.findings if each.key in keys or each.subject in machines]


class NoPast(Past):
    """For a run against a commit. Its speed-ups are over another target than history's, and its code is not merged."""

    def of(self, op: str) -> dict[SeriesKey, Series]:
        return {}

    def records_of(self, run: GateRun) -> list[GateRecord]:
        return []

    def acceptances(self, op: str) -> list[Acceptance]:
        return []

    def _written(self, write: Callable[[], None]) -> bool:
        return True
