"""What a candidate is held to: the workloads, their targets, and the speed-up that it must reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.archive.records import Baseline, Clocks, Sustained, fastest
from forgekernel.cards import GateTable, Workload
from forgekernel.errors import NoMeasurementError, RefusedError, UsageError
from forgekernel.results import Result, WorkloadResult
from forgekernel.worker.hardware.nvml import POWER_CAP
from forgekernel.worker.stats.intervals import Interval
from forgekernel.workflows.baseline import runs
from forgekernel.workflows.baseline.from_card import archive_references
from forgekernel.workflows.common import lookup
from forgekernel.workflows.common.context import Context, require_positive
from forgekernel.workflows.gate.engine import Trial

NOTABLE_DRIFT = {"cuda": 0.03, "cpu": 0.10}
# Each GPU meets its power cap at another clock, and so does one GPU as it warms.
_SUSTAINED_SPREAD = 0.05
# The least that `--frozen` allows for the difference between one job and another.
_LEAST_SPREAD = {"busy": 0.01, "call": 0.10, "pipelined": 0.10}
_FULL_LOAD = 0.8


@dataclass(frozen=True)
class Rival:
    """A target that is no reference, and so needs no baseline. `implementation` is as the worker takes it."""

    name: str
    implementation: dict[str, Any]


@dataclass(frozen=True)
class Terms:
    workloads: list[Workload]
    phase: str
    min_speedup: float
    frozen: bool
    # Empty against a rival.
    baselines: dict[str, Baseline]
    notes: list[str]
    # What they add to the worker's request.
    request: dict[str, Any]

    @staticmethod
    def settle(
        context: Context,
        workloads: Sequence[str],
        min_speedup: float | None,
        phase: str | None,
        *,
        frozen: bool,
        regimes: Sequence[str] = ("burst",),
        rival: Rival | None = None,
    ) -> "Terms":
        """Measures a baseline if one is needed. A job that measures the sustained regime measures the burst too."""
        card = context.card
        phase = card.checked_phase(phase or card.phase)
        # The card's threshold is one against the libraries.
        default = (GateTable() if rival else card.file.gate).min_speedup
        min_speedup = default if min_speedup is None else min_speedup
        require_positive("--min-speedup", min_speedup)
        selected = context.workloads(workloads)
        require_regimes(regimes, selected)
        if rival:
            baselines, notes = dict[str, Baseline](), list[str]()
            target = {"name": rival.name, "implementation": rival.implementation, "frozen": None}
            targets = {each.name: target for each in selected}
        else:
            baselines, notes = find_baselines(context, selected, measure=not frozen)
            targets = {name: _target(context, each, name, phase, frozen) for name, each in baselines.items()}
            if frozen and "sustained" in regimes:
                require_sustained(context, baselines, phase)
        request = {
            "targets": targets,
            "min_speedup": min_speedup,
            "min_pipelined_speedup": min_speedup * (1 - verdict.PIPELINED_ALLOWANCE),
            "sampling": verdict.sampling("burst", selected[0].device),
            "sustained_sampling": verdict.sampling("sustained") if "sustained" in regimes else None,
        }
        return Terms(selected, phase, min_speedup, frozen, baselines, notes, request)

    def judge(self, trial: Trial, regime: str = "burst") -> Result:
        checked = replace(trial.result, min_speedup=self.min_speedup, regime=regime)
        if not checked.passed:
            return checked
        results, notes = [], list(checked.notes)
        for each in checked.workloads:
            comparison = trial.comparisons[each.name]
            paired = comparison["anchor" if regime == "burst" else regime]
            result = self._judged(each, paired, regime)
            result = replace(result, sampling_s=sum(one.get("sampling_s", 0) for one in comparison.values() if one))
            if whole_step := comparison["pipelined"]:
                threshold, interval = self.request["min_pipelined_speedup"], Interval(*whole_step["interval"])
                result = verdict.with_whole_step(result, interval, threshold, _cause(whole_step))
            results.append(result)
            notes += self._drift_notes(result)
            if regime == "sustained":
                notes += _sustained_notes(result, Interval(*comparison["anchor"]["interval"]))
        if regime == "burst" and not self.request["sustained_sampling"]:
            notes += self._power_cap_notes(results)
        return replace(checked, workloads=results, notes=notes, **verdict.overall(results))

    def _judged(self, checked: WorkloadResult, paired: dict[str, Any], regime: str) -> WorkloadResult:
        baseline, archived_ms = self.baselines.get(checked.name), None
        if baseline and regime == "burst":
            archived_ms = fastest(baseline.readings, checked.name, self.phase).anchor_ms
        elif baseline and (sustained := _sustained_target(baseline, checked.name, self.phase)):
            archived_ms = sustained.ms
        return verdict.judge_speed(
            checked.name,
            self.request["targets"][checked.name]["name"],
            Interval(*paired["interval"]),
            self.min_speedup,
            _cause(paired),
            **{key: paired[key] for key in ("window", "pairs", "candidate_ms", "reference_ms")},
            role=baseline.role if baseline else None,
            archived_ms=archived_ms,
            drift=paired["reference_ms"] / archived_ms - 1 if archived_ms and not self.frozen else None,
            clocks=msgspec.convert(paired["clocks"], Clocks | None),
            sustained=msgspec.convert(paired.get("sides", {}), dict[str, Sustained]),
            reading=checked.reading,
        )

    def _power_cap_notes(self, results: Sequence[WorkloadResult]) -> list[str]:
        """It is the cap in today's bursts, or in the target's archived steps back to back."""
        capped = []
        for each in results:
            baseline = self.baselines.get(each.name)
            sustained = _sustained_target(baseline, each.name, self.phase) if baseline else None
            if sustained and each.archived_ms and _is_capped(sustained.clocks):
                loss = sustained.ms / each.archived_ms - 1
                capped.append(each.name + f" ({each.reference} takes {loss:.0%} longer there)" * (loss >= 0.01))
            elif _is_capped(each.clocks):
                capped.append(each.name)
        return [
            f"The card reaches its power cap on {', '.join(capped)}, where training would hold it. Clocks fall and "
            "ratios shift, so `gate --regime sustained` may disagree."
        ] * bool(capped)

    def _drift_notes(self, result: WorkloadResult) -> list[str]:
        notable = _SUSTAINED_SPREAD if result.sustained else NOTABLE_DRIFT[self.workloads[0].device]
        if result.drift is None or abs(result.drift) <= notable:
            return []
        return [
            f"{result.reference} on {result.name} has drifted {result.drift:+.1%} from the archive "
            f"({result.reference_ms:.4g} ms now, {result.archived_ms:.4g} ms then). The verdict uses today's time."
        ]


def require_regimes(regimes: Sequence[str], workloads: Sequence[Workload]) -> None:
    for regime in regimes:
        if regime not in verdict.REGIMES:
            raise UsageError(f"There is no regime {regime!r}. Choose from: {', '.join(verdict.REGIMES)}.")
    if "sustained" in regimes and workloads[0].device == "cpu":
        raise UsageError("The sustained regime is a GPU's under its power cap, and these workloads run on the CPU.")


def require_sustained(context: Context, baselines: dict[str, Baseline], phase: str) -> None:
    if lacking := [name for name, baseline in baselines.items() if not _sustained_target(baseline, name, phase)]:
        raise RefusedError(
            f"The baseline has no sustained reading of {', '.join(lacking)} in this phase. Drop --frozen, or measure "
            f"the card's own phase again with `forge {context.operator.name} baseline --force`."
        )


def _cause(paired: dict[str, Any]) -> str:
    """A job that was sent before an upgrade and collected after it may name none."""
    return str(paired.get("limit", "noise"))


def _is_capped(clocks: Clocks | None) -> bool:
    return clocks is not None and POWER_CAP in (clocks.throttle_reasons or ())


def _sustained_target(baseline: Baseline, workload: str, phase: str) -> Sustained | None:
    name = str(fastest(baseline.readings, workload, phase).reference)
    return baseline.sustained.get(workload, {}).get(name) if phase == baseline.phase else None


def _sustained_notes(result: WorkloadResult, burst: Interval) -> list[str]:
    return [f"In bursts, the speed-up on {result.name} is {burst.estimate:.3f}×."] + [
        f"The {side} kept the GPU only {each.load:.0%} busy on {result.name}, because the host is the limit. "
        "It may not have reached the power cap."
        for side, each in result.sustained.items()
        if each.load < _FULL_LOAD
    ]


def find_baselines(
    context: Context, workloads: Sequence[Workload], *, measure: bool
) -> tuple[dict[str, Baseline], list[str]]:
    """The record that fixes each workload's target, and notes on those that were passed over or made."""
    found = lookup.entries(context, workloads)
    targets, notes = lookup.targets(found, workloads), lookup.misfit_notes(found, workloads)
    if lacking := [workload for workload in workloads if workload.name not in targets]:
        names = ", ".join(workload.name for workload in lacking)
        if not measure:
            remedy = f"Measure one with `forge {context.operator.name} baseline`."
            raise RefusedError(" ".join([f"This machine has no baseline of the card for {names}.", *notes, remedy]))
        entry = archive_references(context, context.card.references, lacking)
        targets |= lookup.targets([entry], lacking)
        notes.append(f"This machine had no baseline for {names}, so one was measured and archived: {entry.path}")
        if len(targets) < len(workloads):
            raise NoMeasurementError(" ".join([*entry.baseline.notes, "Name the others with --workload."]))
    baselines = {workload.name: targets[workload.name].baseline for workload in workloads}
    return baselines, notes + _unavailable_notes(context, baselines, workloads[0].device)


def _unavailable_notes(context: Context, baselines: dict[str, Baseline], device: str) -> list[str]:
    """A reference that the baseline lacks may be the fastest, so every gate against that baseline says so."""
    elsewhere = {name for name, each in context.card.references.items() if each.table.device not in (None, device)}
    notes = (
        f"The baseline lacks {each.reference}{f' on {each.workload}' if each.workload else ''}: {each.reason}"
        for name, baseline in baselines.items()
        for each in baseline.unavailable
        if each.workload in (None, name) and each.reference not in elsewhere
    )
    return list(dict.fromkeys(notes))


def _target(context: Context, baseline: Baseline, workload: str, phase: str, frozen: bool) -> dict[str, Any]:
    reading = fastest(baseline.readings, workload, phase)
    winners = [fastest(run.readings, workload, phase).windows for run in baseline.runs]
    spreads = {
        window: max(least, runs.spread_of([each for run in winners if (each := run[window])]) or 0.0)
        for window, least in _LEAST_SPREAD.items()
    }
    archived: dict[str, Any] = {"windows": dict(reading.windows), "spreads": spreads | {"sustained": _SUSTAINED_SPREAD}}
    if sustained := _sustained_target(baseline, workload, phase):
        archived["windows"] |= {"sustained": sustained.ms}
    return {
        "name": reading.reference,
        "implementation": context.card.references[str(reading.reference)].implementation,
        "frozen": archived if frozen else None,
    }
