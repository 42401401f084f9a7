"""Plan the jobs of one entry of the nightly, and add their results to its record."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.archive import precedence
from forgekernel.archive.records import fastest
from forgekernel.cards import Implementation
from forgekernel.errors import ForgeError, NoMeasurementError, WrongReferenceError
from forgekernel.history.records import LostTarget, Series, SeriesKey
from forgekernel.ncu import Signature
from forgekernel.nightly.gate_status import GateProgress
from forgekernel.nightly.plan import Entry
from forgekernel.nightly.records import Archived, GateRun
from forgekernel.results import Result
from forgekernel.worker.protocol.cards import Side
from forgekernel.workflows.baseline import coverage
from forgekernel.workflows.common import lookup, recording, signatures
from forgekernel.workflows.common.context import Context, new_seed
from forgekernel.workflows.gate.engine import PlanRun
from forgekernel.workflows.gate.plan import GatePlan, plan_check, plan_gate
from forgekernel.workflows.gate.targets import reference_as_target
from forgekernel.workflows.gate.verdicts import gate_result, with_ncu_lines
from forgekernel.workflows.nightly.past import Past


def with_defaults(context: Context, run: GateRun) -> GateRun:
    """With the workloads and regimes that this machine gives it, or skipped. It measures nothing."""
    workloads = context.workloads(run.workloads)
    device = workloads[0].device
    possible = ["burst", "sustained"] if device == "cuda" else ["burst"]
    regimes = [each for each in run.regimes or possible if each in possible]
    lack = []
    if len(regimes) < len(run.regimes):
        lack.append("The sustained regime needs a GPU, and these workloads run on the CPU.")
    run = replace(run, workloads=[each.name for each in workloads], regimes=regimes)
    if run.is_reference and (why := context.obstacle(run.candidate, device)):
        return replace(run, status="skipped", reasons=[f"{why.reason} {why.remedy or ''}".strip()])
    return replace(run, notes=run.notes + lack) if regimes else replace(run, status="skipped", reasons=lack)


def is_outdated(context: Context, run: GateRun) -> bool:
    """Whether a resumed gate was measured with another driver or other libraries than its backend has now."""
    if not run.points:
        return False
    then, now = run.points[-1].setting, context.environment(context.workloads(run.workloads)[0].device)
    names = "torch", "triton", "cuda", "driver", "python", "timing_method"
    libraries = {(each.setting.reference, each.setting.library) for each in run.points if each.setting.reference}
    return any(getattr(then, name) != getattr(now, name) for name in names) or not libraries <= now.references.items()


def require_its_gpu(context: Context, label: str, past: Mapping[SeriesKey, Series], or_else: str = "") -> None:
    """Without a GPU a gate would run on the CPU, and a night of that would pass for green."""
    if context.has_gpu:
        return
    here = context.environment()
    lasts = [each.points[-1] for key, each in past.items() if (key.source, key.candidate) == ("nightly", label)]
    own = [each for each in lasts if (each.setting.backend, each.setting.host) == (context.backend.name, here.host)]
    if own and (last := max(own, key=lambda each: each.created)).setting.gpu_uuid:
        raise NoMeasurementError(
            f"Its last night on {here.host} ran on {last.key.hardware}, and torch finds no GPU there now. "
            f"Run `forge doctor`{or_else}."
        )


class Gate:
    def __init__(self, context: Context, entry: Entry, night: str) -> None:
        assert entry.implementation is not None
        self.context, self._entry, self._night = context, entry, night
        self._implementation: Implementation = entry.implementation
        self._label = entry.run.candidate
        if not entry.run.is_reference:
            self._label = recording.label_of(entry.implementation, context.workspace.root)

    def claims(self, run: GateRun) -> set[tuple[object, ...]]:
        """Its series, as far as the list decides them."""
        return {(run.op, self._label, run.backend, name, regime) for name in run.workloads for regime in run.regimes}

    def require_its_gpu(self, past: Mapping[SeriesKey, Series]) -> None:
        if not self._entry.run.workloads:
            require_its_gpu(self.context, self._label, past, ", or list the CPU's workloads for this gate")

    def prepare(self, run: GateRun, lacking: dict[object, ForgeError]) -> GateRun:
        """Measures a baseline if this machine has none. `lacking` keeps one that failed from being tried again."""
        card, threshold = self.context.card, run.min_speedup or verdict.NO_THRESHOLD
        need = run.op, run.backend, *run.workloads
        side = Side(run.candidate, self._implementation)
        check = plan_check(
            self.context,
            [side],
            self.context.workloads(run.workloads),
            None,
            None,
            thorough=self._entry.thorough,
            waive=self._entry.waive,
        )
        plan = functools.partial(
            plan_gate,
            check,
            threshold,
            regimes=run.regimes,
            least_pairs=verdict.PAIRS_FOR_A_NARROW_INTERVAL,
            retry_all=True,
            target=self._entry.target,
        )
        try:
            if need in lacking:
                raise lacking[need]
            self._plan = plan()
        except ForgeError as error:
            lacking[need] = error
            if not (run.is_reference and isinstance(error, WrongReferenceError) and error.reference == run.candidate):
                raise
            # It keeps the card from having a baseline, and needs none to be found wrong in jobs of its own.
            self._plan = plan(target=reference_as_target(self.context, card.file.trusted))
        self._records = lookup.entries(self.context, self._plan.workloads)
        self._definitions = {each.name: card.outline(each) for each in self._plan.workloads}
        notes, unable = list(self._plan.notes), {}
        for name, baseline in self._plan.baselines.items() if run.is_reference else ():
            for each in baseline.unavailable:
                if each.reference == run.candidate and each.workload in (None, name):
                    unable[name] = f"Unavailable on {name}: {each.reason} {each.remedy or ''}".strip()
        if len(unable) == len(run.workloads):
            return replace(run, status="skipped", reasons=list(unable.values()))
        workloads = [name for name in run.workloads if name not in unable]
        return replace(run, workloads=workloads, notes=list(dict.fromkeys([*run.notes, *notes, *unable.values()])))

    def lost_targets(self, run: GateRun, past: Past) -> list[LostTarget]:
        """The references that history or the archive shows to have been targets, and that tonight's baseline lacks."""
        context, lost = self.context, list[LostTarget]()
        for name, baseline in self._plan.only(run.workloads).baselines.items():
            former = coverage.former_targets(context, self._records, baseline, name)
            backend = run.backend if self._entry.pinned else None
            last = past.last_target(run.op, name, baseline.environment.hardware, backend)
            if last and coverage.has_lost(context, baseline, last):
                former.append(last)
            lost += {each.reference: each for each in sorted(former, key=lambda each: each.seen)}.values()
        return [each for each in lost if not each.is_accepted(past.acceptances(run.op))]

    def slower_baselines(self) -> list[str]:
        """Say where the baseline in force is slower than another that applies here."""
        targets = lookup.targets(self._records, self._plan.workloads).items() if self._plan.baselines else ()
        rivals = precedence.Rivals(self._records)
        notes = (note for name, entry in targets for note in rivals.slower_notes(entry, [name]))
        return [f"{self.context.operator.name}: {note}" for note in notes]

    def next_plan(self, run: GateRun, wanted: GateProgress) -> GatePlan:
        plan = self._plan.only(wanted.workloads)
        if run.results and all(each.speedup for each in run.results):
            # This job only confirms a speed, and the first has passed the scenarios.
            plan = dataclasses.replace(plan, scenarios=None)
        assert plan.thresholds is not None
        if "sustained" not in wanted.regimes:
            plan = dataclasses.replace(plan, thresholds=dataclasses.replace(plan.thresholds, sustained_sampling=None))
        return dataclasses.replace(plan, seed=new_seed() if wanted.seed is None else wanted.seed)

    def add(self, run: GateRun, wanted: GateProgress, job: PlanRun) -> GateRun:
        context, measured = self.context, job.result.sides[0]
        # A kernel that is wrong is so in every regime.
        regimes = run.regimes[:1] if measured.finding else wanted.regimes
        results = [gate_result(job, regime) for regime in regimes]
        if run.min_speedup is None:
            results = [without_threshold(each) for each in results]
        if not measured.finding and not (run.is_reference or self._entry.target) and regimes[0] == run.regimes[0]:
            results[0] = with_ncu_lines(job, results[0])
        naming = {"source": "nightly", "candidate": self._label, "is_reference": run.is_reference}
        backend = run.backend if self._entry.pinned else None
        points = [
            point
            for each in results
            for point in recording.points_of(context, each, self._night, self._definitions, backend=backend, **naming)
        ]
        notes = [] if run.results else [note for each in results for note in each.notes]
        run = replace(
            run,
            results=run.results + results,
            points=run.points + points,
            notes=list(dict.fromkeys(run.notes + notes)),
            seconds=run.seconds + job.seconds,
        )
        return self._with_signatures(run, signatures.from_cupti({} if measured.finding else measured.readings))

    def profile(self, run: GateRun, names: Sequence[str]) -> GateRun:
        """Counters for the workloads that are red for their speed, to set beside the reference's."""
        workloads = [each for each in self._plan.workloads if each.name in names]
        everywhere = dict.fromkeys(names, self._implementation)
        found, notes = signatures.take_signatures(self.context, workloads, everywhere, self._plan.phase, {})
        return self._with_signatures(replace(run, notes=run.notes + notes), found)

    def _with_signatures(self, run: GateRun, found: Mapping[str, Signature]) -> GateRun:
        known = {each.workload: each.candidate_signature for each in run.archived} | dict(found)
        archived = []
        for name in run.workloads if self._plan.baselines else ():
            baseline = self._plan.baselines[name]
            reading = fastest(baseline.readings, name, self._plan.phase)
            archived.append(
                Archived(
                    workload=name,
                    reference=str(reading.reference),
                    reading=reading,
                    reference_signature=baseline.signatures.get(name) if baseline.phase == self._plan.phase else None,
                    candidate_signature=known.get(name),
                )
            )
        return replace(run, archived=archived)


def without_threshold(result: Result) -> Result:
    if result.speedup is None:
        return replace(result, min_speedup=None)
    workloads = [
        replace(
            each,
            sentence=f"{each.name}: the speed-up over {each.reference} is {each.speedup:.3f}× "
            f"({each.speedup_low:.3f} to {each.speedup_high:.3f}).",
        )
        for each in result.workloads
    ]
    return replace(result, min_speedup=None, workloads=workloads, reasons=[each.sentence for each in workloads])
