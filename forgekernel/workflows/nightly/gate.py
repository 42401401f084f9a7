"""One entry of a night: its terms, its jobs, and what they add to its record."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from forgekernel.archive.records import fastest
from forgekernel.cards import Implementation
from forgekernel.errors import ForgeError, NoMeasurementError, WrongReferenceError
from forgekernel.history.records import Series, SeriesKey
from forgekernel.ncu import Signature
from forgekernel.nightly.gate_status import GateProgress
from forgekernel.nightly.plan import Entry
from forgekernel.nightly.records import Archived, GateRun
from forgekernel.results import Result
from forgekernel.submit import Outcome, WorkerJob
from forgekernel.workflows.baseline.from_card import obstacle
from forgekernel.workflows.common import recording, signatures
from forgekernel.workflows.common.context import Context, new_seed
from forgekernel.workflows.gate.commands import with_ncu_lines
from forgekernel.workflows.gate.engine import trial_from, trial_request
from forgekernel.workflows.gate.plan import Rival, Terms

# A threshold that every kernel reaches.
_NO_THRESHOLD = 1e-9
# A gate stops as soon as its verdict is sure. A trend needs a narrower interval than that.
_LEAST_PAIRS = 27


def with_defaults(context: Context, run: GateRun) -> GateRun:
    """With the workloads and regimes that this machine gives it, or skipped. It measures nothing."""
    workloads = context.workloads(run.workloads)
    device = workloads[0].device
    possible = ["burst", "sustained"] if device == "cuda" else ["burst"]
    regimes = [each for each in run.regimes or possible if each in possible]
    lack = ["The sustained regime needs a GPU, and these workloads run on the CPU."] * (len(regimes) < len(run.regimes))
    run = replace(run, workloads=[each.name for each in workloads], regimes=regimes)
    if run.is_reference and (why := obstacle(context, run.candidate, device)):
        return replace(run, status="skipped", reasons=[f"{why.reason} {why.remedy or ''}".strip()])
    return replace(run, notes=run.notes + lack) if regimes else replace(run, status="skipped", reasons=lack)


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
        """Without a GPU the default workloads are the CPU's, and a night of those would pass for green."""
        here = self.context.environment()
        if self.context.has_gpu or self._entry.run.workloads:
            return
        place = self.context.backend.name, here.host
        lasts = [
            each.points[-1] for key, each in past.items() if (key.source, key.candidate) == ("nightly", self._label)
        ]
        own = [each for each in lasts if (each.setting.backend, each.setting.host) == place]
        if own and (last := max(own, key=lambda each: each.created)).setting.gpu_uuid:
            raise NoMeasurementError(
                f"Its last night on {here.host} ran on {last.key.hardware}, and torch finds no GPU there now. "
                "Run `forge doctor`, or list the CPU's workloads for this gate."
            )

    def settle(self, run: GateRun, lacking: dict[object, ForgeError]) -> GateRun:
        """Measures a baseline if this machine has none. `lacking` keeps one that failed from being tried again."""
        card, threshold = self.context.card, run.min_speedup or _NO_THRESHOLD
        need = run.op, run.backend, *run.workloads
        terms = functools.partial(
            Terms.settle, self.context, run.workloads, threshold, None, frozen=False, regimes=run.regimes
        )
        try:
            if need in lacking:
                raise lacking[need]
            self._terms = terms()
        except ForgeError as error:
            lacking[need] = error
            if not (run.is_reference and isinstance(error, WrongReferenceError) and error.reference == run.candidate):
                raise
            # It keeps the card from having a baseline, and needs none to be found wrong in jobs of its own.
            trusted = card.file.trusted
            self._terms = terms(rival=Rival(trusted, asdict(card.references[trusted].implementation)))
        self._definitions = {each.name: card.outline(each) for each in self._terms.workloads}
        notes, unable = list(self._terms.notes), {}
        for name, baseline in self._terms.baselines.items() if run.is_reference else ():
            for each in baseline.unavailable:
                if each.reference == run.candidate and each.workload in (None, name):
                    unable[name] = f"Unavailable on {name}: {each.reason} {each.remedy or ''}".strip()
        if len(unable) == len(run.workloads):
            return replace(run, status="skipped", reasons=list(unable.values()))
        workloads = [name for name in run.workloads if name not in unable]
        return replace(run, workloads=workloads, notes=list(dict.fromkeys([*run.notes, *notes, *unable.values()])))

    def _narrowed(self, wanted: GateProgress) -> Terms:
        terms, request = self._terms, self._terms.request
        looks = [look for look in request["sampling"]["looks"] if look[0] >= _LEAST_PAIRS]
        return dataclasses.replace(
            terms,
            workloads=[each for each in terms.workloads if each.name in wanted.workloads],
            baselines={name: each for name, each in terms.baselines.items() if name in wanted.workloads},
            request=request
            | {
                "targets": {name: request["targets"][name] for name in wanted.workloads},
                "sampling": request["sampling"] | {"looks": looks},
                "sustained_sampling": request["sustained_sampling"] if "sustained" in wanted.regimes else None,
            },
        )

    def job(self, wanted: GateProgress) -> WorkerJob:
        terms, seed = self._narrowed(wanted), new_seed() if wanted.seed is None else wanted.seed
        request = trial_request(self.context, terms.workloads, terms.phase, seed) | terms.request
        return self.context.worker_job("trial", terms.workloads, **request, candidate=self._implementation)

    def add(self, run: GateRun, wanted: GateProgress, outcome: Outcome) -> GateRun:
        context, terms = self.context, self._narrowed(wanted)
        answer, kernel, job = context.result_of(outcome), self._implementation, outcome.job_id
        trial = trial_from(context, answer, kernel, run.candidate, terms.workloads, terms.phase, answer["seed"], job)
        # What is wrong is so in every regime.
        regimes = wanted.regimes if trial.result.passed else run.regimes[:1]
        results = [terms.judge(trial, regime) for regime in regimes]
        if run.min_speedup is None:
            results = [_without_threshold(each) for each in results]
        if trial.result.passed and not run.is_reference and regimes[0] == run.regimes[0]:
            results[0] = with_ncu_lines(context, kernel, terms, trial, results[0])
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
            seconds=run.seconds + outcome.seconds,
        )
        return self._with_signatures(run, signatures.from_cupti(trial.kernel_times))

    def profile(self, run: GateRun, names: Sequence[str]) -> GateRun:
        """Counters for the workloads that are red for their speed, to set beside the reference's."""
        workloads = [each for each in self._terms.workloads if each.name in names]
        everywhere = dict.fromkeys(names, self._implementation)
        found, notes = signatures.take_signatures(self.context, workloads, everywhere, self._terms.phase, {})
        return self._with_signatures(replace(run, notes=run.notes + notes), found)

    def _with_signatures(self, run: GateRun, found: Mapping[str, Signature]) -> GateRun:
        known = {each.workload: each.candidate_signature for each in run.archived} | dict(found)
        archived = []
        for name in run.workloads if self._terms.baselines else ():
            baseline = self._terms.baselines[name]
            reading = fastest(baseline.readings, name, self._terms.phase)
            archived.append(
                Archived(
                    workload=name,
                    reference=str(reading.reference),
                    reading=reading,
                    reference_signature=baseline.signatures.get(name) if baseline.phase == self._terms.phase else None,
                    candidate_signature=known.get(name),
                )
            )
        return replace(run, archived=archived)


def _without_threshold(result: Result) -> Result:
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
