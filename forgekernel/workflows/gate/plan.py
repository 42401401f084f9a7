"""Plan a job: its sides, its workloads, the target of each workload, and the speed-up that a side must reach."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from forgekernel import verdict
from forgekernel.archive.records import Baseline
from forgekernel.cards import Card, GateTable, Workload, find_implementation
from forgekernel.cards.ad_hoc import BACKWARD
from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.worker.protocol.cards import Side
from forgekernel.worker.protocol.gate import Target, Thresholds
from forgekernel.worker.protocol.scenarios import Sampled, ScenarioSettings
from forgekernel.workflows.common.context import Context, new_seed, require_positive
from forgekernel.workflows.gate.targets import archived_targets


@dataclass(frozen=True, kw_only=True)
class GatePlan:
    """What `check`, `gate`, `compare`, `watch`, `nightly` and `bisect` each build, for the engine to run."""

    context: Context
    # A plan with one candidate has it first.
    sides: list[Side]
    workloads: list[Workload]
    phase: str
    seed: int
    # By workload. For a workload without one, the job chooses among the sides.
    targets: dict[str, Target] = field(default_factory=dict)
    # None: the sides are checked and not compared.
    thresholds: Thresholds | None = None
    # None: the candidates are called only on the workloads and the card's checks.
    scenarios: ScenarioSettings | None = None
    # Only the numbers and the comparison, for the first verdict of `watch`.
    quick: bool = False
    # The archived records that named the targets, by workload, and what the user should know about them.
    baselines: dict[str, Baseline] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def timed_phase(self) -> str:
        return "bwd" if all(each.backward_only for each in self.workloads) else self.phase

    def with_candidate(self, candidate: Side, seed: int) -> "GatePlan":
        return replace(self, sides=[candidate, *self.sides[1:]], seed=seed)

    def only(self, names: Sequence[str]) -> "GatePlan":
        """The same plan for some of its workloads."""
        return replace(
            self,
            workloads=[each for each in self.workloads if each.name in names],
            targets={name: each for name, each in self.targets.items() if name in names},
            baselines={name: each for name, each in self.baselines.items() if name in names},
        )


def candidate_at(location: Path | str) -> Side:
    """From `FILE`, `FILE:NAME` or `package.module:NAME`, which also becomes its name."""
    return Side(str(location), find_implementation(location, Path.cwd()))


def in_phase(card: Card, phase: str | None, workloads: Sequence[Workload]) -> tuple[str, list[Workload]]:
    """The phase `bwd` is a training step on workloads that time only its backward pass, each with its own baseline."""
    if phase == "bwd" and "train" in card.phases:
        return "train", [each if each.backward_only else card.workload(each.name + BACKWARD) for each in workloads]
    checked = card.checked_phase(phase or card.phase)
    if checked == "fwd" and (needy := [each.name for each in workloads if each.no_grad or each.backward_only]):
        raise UsageError(f"{needy[0]} changes the backward pass, and the phase is fwd. Add --phase train.")
    return checked, list(workloads)


def plan_check(
    context: Context,
    sides: Sequence[Side],
    workloads: list[Workload],
    phase: str | None,
    seed: int | None,
    *,
    thorough: bool = False,
    waive: Sequence[str] = (),
) -> GatePlan:
    card, waived = context.card, list(config_files.listed(waive))
    for each in (side.implementation for side in sides if not side.implementation.file):
        if absent := context.absent([each.module.partition(".")[0]]):
            raise UsageError(
                f"There is no file or module {each.module} here, and the Python of the backend {context.backend.name} "
                f"has no package {absent[0]}. Check the name, run forge at the top of its repository, or install it."
            )
    phase, workloads = in_phase(card, phase, workloads)
    files = {each.name: context.workspace.sample_file(card.op, each.name) for each in workloads}
    samples = {name: Sampled(str(file)) for name, file in files.items() if file.is_file()}
    return GatePlan(
        context=context,
        sides=[replace(each, waive=[*waived, *card.waivers_of(each.implementation)]) for each in sides],
        scenarios=card.scenario_settings(thorough=thorough, samples=samples),
        workloads=workloads,
        phase=phase,
        seed=new_seed() if seed is None else seed,
    )


def plan_gate(
    check: GatePlan,
    min_speedup: float | None,
    *,
    regimes: Sequence[str] = ("burst",),
    frozen: bool = False,
    target: Side | None = None,
    least_pairs: int = 0,
    retry_all: bool = False,
) -> GatePlan:
    """Add targets and thresholds to the plan of a check.

    Without a `target`, each workload's is the fastest reference of this machine's baseline, which is measured first if
    there is none. A job that measures the sustained regime measures the burst too. With `retry_all`, every reference
    that raised when the baseline was measured is tried again first.
    """
    if min_speedup is None:
        # The card's threshold is meant for a comparison with the libraries.
        min_speedup = (GateTable() if target else check.context.card.file.gate).min_speedup
    require_positive("--min-speedup", min_speedup)
    device = check.workloads[0].device
    require_regimes(regimes, device)
    plan = replace(check, thresholds=verdict.thresholds(min_speedup, device, regimes, least_pairs))
    if target:
        targets = {each.name: Target(len(plan.sides)) for each in plan.workloads}
        return replace(plan, sides=[*plan.sides, target], targets=targets)
    found = archived_targets(
        plan.context, plan.workloads, plan.phase, frozen=frozen, sustained="sustained" in regimes, retry_all=retry_all
    )
    sides = [*plan.sides, *{each.name: each for each in found.sides.values()}.values()]
    targets = {name: Target(sides.index(side), found.frozen.get(name)) for name, side in found.sides.items()}
    return replace(plan, sides=sides, targets=targets, baselines=found.baselines, notes=found.notes)


def require_regimes(regimes: Sequence[str], device: str) -> None:
    for regime in regimes:
        if regime not in verdict.REGIMES:
            raise UsageError(f"There is no regime {regime!r}. Choose from: {', '.join(verdict.REGIMES)}.")
    if "sustained" in regimes and device == "cpu":
        raise UsageError("The sustained regime is a GPU's under its power cap, and these workloads run on the CPU.")
