"""Run a night's gates in rounds: first one job for every gate, and then the confirmations."""

import collections
import contextlib
import dataclasses
import traceback
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from forgekernel.cards import preflight
from forgekernel.errors import ForgeError, JobFailed, UsageError
from forgekernel.history.analysis import analyse
from forgekernel.nightly.gate_status import GateProgress, progress_of, with_earlier_nights, wrong_answer
from forgekernel.nightly.plan import Entry
from forgekernel.nightly.records import GateRun
from forgekernel.workflows.common.context import ATTEMPTS, Context, Options
from forgekernel.workflows.gate.engine import PlanRun, run_plans
from forgekernel.workflows.gate.plan import GatePlan
from forgekernel.workflows.gate.script_gate import find_baseline
from forgekernel.workflows.nightly.gate import Gate, is_outdated, require_its_gpu, with_defaults
from forgekernel.workflows.nightly.past import Past
from forgekernel.workflows.nightly.script import with_another_comparison


class Rounds:
    """`runs` is changed in place, and `saved` is told the number of each gate that has changed."""

    def __init__(
        self,
        night: str,
        entries: Sequence[Entry],
        runs: list[GateRun],
        past: Past,
        options: Options,
        saved: Callable[[int], None],
    ) -> None:
        self._night, self._entries, self._runs, self._past = night, entries, runs, past
        self._options, self._saved = options, saved
        self._contexts: dict[tuple[str, str], Context] = {}
        self._gates: dict[int, Gate] = {}
        self._wanted: dict[int, GateProgress] = {}
        # The gates whose fault is in forge.toml.
        self.mistaken = {number for number, entry in enumerate(entries) if entry.mistaken}
        # For the night as a whole.
        self.notes: list[str] = []
        self._losses = collections.Counter[int]()

    def _pending(self) -> list[int]:
        return [number for number, run in enumerate(self._runs) if run.status == "pending"]

    def _update(self, number: int, run: GateRun) -> None:
        self._runs[number] = run
        self._saved(number)

    def _fail(self, number: int, reason: str, trace: str | None = None) -> None:
        """A failure of a later job does not hide what an earlier one has found."""
        run = self._runs[number]
        if wrong := wrong_answer(run):
            points = [replace(each, red=wrong.marks.get(each.key)) for each in run.points]
            run = replace(run, status="red", reasons=wrong.reasons, traceback=wrong.traceback, points=points)
        if run.status == "red":
            self._update(number, replace(run, notes=[*run.notes, reason]))
        else:
            found = [each for result in run.results if result.speedup is None for each in result.reasons]
            self._update(number, replace(run, status="error", reasons=[reason, *found], traceback=trace))

    @contextlib.contextmanager
    def _isolated(self, number: int) -> Iterator[None]:
        """Whatever breaks one gate leaves the others running."""
        try:
            yield
        except ForgeError as error:
            self._fail(number, str(error))
        except Exception as error:
            self._fail(number, f"forge itself failed on this gate: {error!r}", traceback.format_exc())

    def _context(self, run: GateRun, *, validate: bool = False) -> Context:
        if (run.op, run.backend) not in self._contexts:
            context = Context(run.op, dataclasses.replace(self._options, backend=run.backend))
            if validate:
                context.backend.validate()
            self._contexts[run.op, run.backend] = context
        return self._contexts[run.op, run.backend]

    def _restart_outdated(self) -> None:
        """A resumed night keeps no pass from before a change of its backend's machine."""
        for number, run in enumerate(self._runs):
            if run.points and run.status != "red" and all(each.speedup for each in run.results):
                with self._isolated(number):
                    # forge cannot tell what a command's time rests on.
                    if self._entries[number].is_command or is_outdated(self._context(run), run):
                        self._runs[number] = self._entries[number].run

    def plan(self, *, dry_run: bool = False) -> None:
        """Give each gate its workloads and regimes."""
        claimed: set[tuple[object, ...]] = set()
        for number in self._pending():
            run = self._runs[number]
            with self._isolated(number):
                context = self._context(run, validate=dry_run)
                if (entry := self._entries[number]).is_command:
                    self._claim(number, {(run.op, run.candidate, run.backend, entry.shape)}, claimed)
                    if context.knows_machine and entry.step:
                        require_its_gpu(context, run.candidate, self._past.of(run.op))
                    elif context.knows_machine:
                        find_baseline(context, entry.shape, None, frozen=False)
                    continue
                gate = self._gates[number] = Gate(context, entry, self._night)
                past = self._past.of(run.op)
                if dry_run and (implementation := entry.implementation) and not run.is_reference:
                    preflight.check_implementation(context.card, implementation)
                if dry_run and not context.knows_machine:
                    self._runs[number] = replace(run, notes=["No job has looked at this cluster's nodes yet."])
                    continue
                run = self._runs[number] = with_defaults(context, run)
                gate.require_its_gpu(past)
                self._claim(number, gate.claims(run), claimed)

    def _claim(self, number: int, series: set[tuple[object, ...]], claimed: set[tuple[object, ...]]) -> None:
        if claimed & series:
            self.mistaken.add(number)
            raise UsageError("An earlier table of [[nightly.gates]] has this file on these workloads. Keep one.")
        claimed |= series

    def _run_script(self, number: int) -> None:
        while (run := self._runs[number]).status == "pending":
            self._runs[number] = with_another_comparison(self._context(run), self._entries[number], run, self._night)
            self._update_status(number)

    def run(self) -> None:
        self._restart_outdated()
        self.plan()
        for number in (each for each in self._pending() if self._entries[each].is_command):
            with self._isolated(number):
                self._run_script(number)
        lacking: dict[object, ForgeError] = {}
        for number in self._pending():
            with self._isolated(number):
                gate = self._gates[number]
                run = gate.prepare(self._runs[number], lacking)
                self.notes += gate.slower_baselines()
                self._update(number, replace(run, lost_targets=gate.lost_targets(run, self._past)))
        for number in self._pending():
            with self._isolated(number):
                self._update_status(number)
        while self._pending():
            batches: dict[object, dict[int, GatePlan]] = {}
            for number in self._pending():
                with self._isolated(number):
                    plan = self._gates[number].next_plan(self._runs[number], self._wanted[number])
                    batches.setdefault((self._runs[number].backend, plan.workloads[0].device), {})[number] = plan
            for batch in batches.values():
                self._run_batch(batch)

    def _run_batch(self, batch: dict[int, GatePlan]) -> None:
        numbers, left = list(batch), dict(batch)
        contexts = [self._gates[number].context for number in numbers]
        backend = contexts[0].backend
        run = self._runs[numbers[0]]
        label = f"{run.op} {run.candidate}" if len(batch) == 1 else "gates"

        def finished(place: int, read: Callable[[], PlanRun]) -> None:
            del left[numbers[place]]
            with self._isolated(numbers[place]):
                self._take(numbers[place], read)

        try:
            if backend.queues:
                # Each job compares its node with what this backend knows, which must hold every card's libraries.
                backend.known_machine([package for context in contexts for package in context.packages])
            run_plans(list(batch.values()), label, finished)
        except ForgeError as error:
            # The files of one gate may be what could not be sent.
            alone = len(batch) > 1 and not (isinstance(error, JobFailed) and error.ends_command)
            for number, plan in left.items():
                if alone:
                    self._run_batch({number: plan})
                else:
                    self._fail(number, str(error))

    def _take(self, number: int, read: Callable[[], PlanRun]) -> None:
        try:
            self._runs[number] = self._gates[number].add(self._runs[number], self._wanted[number], read())
        except JobFailed as failure:
            self._losses[number] += 1
            if not failure.retryable or self._losses[number] == ATTEMPTS:
                raise
        else:
            self._update_status(number)

    def _update_status(self, number: int) -> None:
        run = self._runs[number]
        past, grid = self._past.of(run.op), sum(len(each.workloads) * len(each.regimes) for each in self._runs)
        progress = with_earlier_nights(progress_of(run, past, grid), self._past.records_of(run))
        self._wanted[number] = progress
        points = [replace(each, red=progress.marks.get(each.key)) for each in run.points]
        slower = [past[key] for key, mark in progress.marks.items() if mark == "slower"]
        trends = analyse(
            [*(point for each in slower for point in each.points), *points] if slower else [],
            [acceptance for each in slower for acceptance in each.acceptances],
        )
        reasons = [each.sentence for each in trends.findings if each.red and each.problem == "slower"]
        run = replace(
            run, status=progress.status, reasons=reasons + progress.reasons, traceback=progress.traceback, points=points
        )
        self._update(number, run)
        slow = [key.workload for key, mark in progress.marks.items() if mark != "wrong"]
        if run.status == "red" and slow and number in self._gates:
            try:
                self._update(number, self._gates[number].profile(run, slow))
            except ForgeError as error:
                self._update(number, replace(run, notes=[*run.notes, f"It could not be profiled. {error}"]))
