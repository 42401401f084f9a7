"""Run every scenario on a candidate that has passed its other checks, and report each by name."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from ..protocol.cards import Workload
from ..protocol.findings import Finding, FindingRecord, Hung
from ..protocol.gate import GateRequest
from ..protocol.runtime import SanitizedRun
from ..protocol.scenarios import (
    OUTCOMES_WORST_FIRST,
    Configs,
    Guarded,
    Observation,
    Repeated,
    Scenario,
    ScenarioReport,
    ScenarioSettings,
    free_ranges,
    is_waived,
    small_workload,
)
from . import scenario_list
from .precompiling import precompiled
from .sanitizer import Sanitizers
from .session import RunningSide, Session

# The FLOPs and the bytes, by the card's counts, up to which the oracle takes a few seconds at most.
_LARGEST = {"cuda": (1e13, 2.5e9), "cpu": (5e9, 1.5e8)}
# Several processes may run a scenario of up to this size at once.
_SMALL_BYTES = 2.5e8
# No scenario starts in this last share of --timeout, so that the job still gives its verdict.
_RESERVED_TIME = 0.15
# The share of --timeout for which torch.compile may work on one scenario.
_COMPILE_TIME = 0.1
_SHRINKING_S = 8.0
_SANITIZER_S = 120.0
_HUGE_ELEMENTS = 1 << 31
# A prime, so that an offset which wraps at a power of two does not land on an equal value.
_HUGE_PERIOD = 61
_MORE_SEEDS = 2
_SPOILED = "state/after-other-calls"
_GUARDS = "memory/guard-regions"
_UNCONFIRMED = (
    "This does not count, because the results were right with other values in all new tensors, and initcheck can "
    "overlook a write, such as that of a matrix product."
)


def start_sanitizers(session: Session, settings: ScenarioSettings | None, side: RunningSide) -> Sanitizers:
    tools = ["memcheck", "racecheck", "initcheck"] if settings and settings.thorough else ["memcheck"]
    return Sanitizers(tools if settings and session.on_gpu else [], side.side.python, session.new_path)


def run_scenarios(
    session: Session, request: GateRequest, settings: ScenarioSettings, side: RunningSide, sanitizers: Sanitizers
) -> list[ScenarioReport]:
    suite, done = _Suite(session, request, settings, side), []
    for workload in request.workloads:
        small = small_workload(workload, settings.ranges)
        if (facts := (small.dtype, small.params, small.no_grad, settings.samples.get(workload.name))) not in done:
            done.append(facts)
            suite.run(workload, small, sanitizers)
            suite.run_options(small)
    return list(suite.reports.values())


class _Suite:
    def __init__(self, session: Session, request: GateRequest, settings: ScenarioSettings, side: RunningSide) -> None:
        self._session, self._request, self._settings, self._side = session, request, settings, side
        self._last_start = session.limits.deadline - _RESERVED_TIME * session.timeout_s
        self._has_shrunk = self._base_is_right = False
        self._called: list[Scenario] = []
        self.reports: dict[str, ScenarioReport] = {}

    def run(self, timed: Workload, small: Workload, sanitizers: Sanitizers) -> None:
        session, settings = self._session, self._settings
        session.workload = self._timed = timed
        base = Scenario(
            name="shape/small", workload=small, phase=self._request.phase, seed=session.seeds("scenarios")[0]
        )
        outline = session.checker.open_scenarios(base, settings.edits_file)
        if isinstance(outline, Observation):
            self._report(replace(base, name="all"), outline)
            return
        self._release()
        self._base = base
        self._largest_cost = list(map(max, _LARGEST[timed.device], session.checker.cost(timed, base.phase)))
        self._report(base, plain := self._observe(base))
        self._base_is_right = plain.outcome == "right"
        shapes = [base, scenario_list.odd_shape(base, settings.ranges)]
        shapes += scenario_list.shapes_of_checks(base, timed, self._request.checks, settings.ranges)
        autotuned = self._side.runner().autotuned()
        winners = Configs({name: each.winner for name, each in autotuned.items()})
        # Counted before the sanitizers begin, whose processes would look foreign.
        self._gpu_is_shared = session.on_gpu and session.count_foreign_processes() > 0
        # They run beside the other scenarios, since nothing is timed any more.
        steps = [replace(each, variations=[winners]) for each in shapes]
        running = sanitizers.begin(SanitizedRun(self._request.card, self._side.side, steps))
        for shape in shapes[:2]:
            self._check_configs(shape, {name: each.configs for name, each in autotuned.items()})
        listed = list(scenario_list.scenarios_of(base, self._request.card.for_workload(small), outline, settings))
        with closing(precompiled(session, self._side, listed, settings.edits_file, self._is_small)) as in_order:
            for choices in in_order:
                self._check_first_that_fits(choices)
        for shape in shapes if session.on_gpu or settings.thorough else ():
            self._check(replace(shape, name=_GUARDS, variations=[Guarded()]))
        if session.on_gpu:
            self._check_huge(base)
        for name, sanitizer in running.items():
            session.progress(f"{timed.name}: {name}")
            deadline = min(self._last_start, time.monotonic() + _SANITIZER_S)
            seen = sanitizer.result(deadline)
            if name == "memory/initcheck" and seen.outcome == "wrong" and self.reports[_GUARDS].outcome != "wrong":
                seen = Observation("skipped", f"{seen.sentence} {_UNCONFIRMED}")
            self._report(replace(shapes[1], name=name, variations=[winners]), seen)

    def run_options(self, small: Workload) -> None:
        """Try each option that the kernel names, and then all that were right at once."""
        tables = self._request.card.option_tables
        if not tables or self._request.card.for_workload(small).given:
            return
        named = [name for name in self._side.runner().named_options() if tables[name].fits(small)]
        tries = {name: tables[name].tries(name, small.device) for name in named}
        for name in named:
            for params in tries[name]:
                self._check_options(f"options/{name}", small, params)
        if len(right := [name for name in named if self.reports[f"options/{name}"].outcome == "right"]) > 1:
            together = {key: value for name in right for key, value in tries[name][0].items()}
            self._check_options("options/together", small, together)

    def _check_options(self, name: str, small: Workload, params: Mapping[str, object]) -> None:
        workload = replace(small, params={**small.params, **params})
        base = Scenario(name=name, workload=workload, phase=self._request.phase, seed=self._session.seeds(name)[0])
        if isinstance(outline := self._session.checker.open_scenarios(base, self._settings.edits_file), Observation):
            self._report(base, outline)
            return
        self._base, self._base_is_right = base, False
        ranges = {key: each for key, each in self._settings.ranges.items() if key not in params}
        for shape in (base, scenario_list.odd_shape(base, ranges)):
            self._check(shape)

    def _release(self) -> None:
        """After a long axis there may be thousands of blocks to free, so only the deadline limits this."""
        self._side.peer.calls().release()

    def _call(self, scenario: Scenario) -> Observation | None:
        compile_limit_s = _COMPILE_TIME * self._session.timeout_s
        return self._side.peer.calls().scenario(scenario, self._settings.edits_file, compile_limit_s)

    def _try(self, scenario: Scenario) -> Observation:
        session, side = self._session, self._side
        if time.monotonic() > self._last_start:
            return Observation("skipped", "The time ran out. Raise --timeout.")
        session.progress(f"{self._timed.name}: {scenario.name}")
        if skipped := session.checker.solve_scenario(scenario):
            return skipped
        try:
            if observation := self._call(scenario):
                return observation
            if isinstance(misfit := session.send_to_checker(side, 0), FindingRecord):
                return Observation("wrong", " ".join(misfit.reasons))
        except Hung as hung:
            raise Hung("error", f"In the scenario {scenario.name}: {hung}", traceback=hung.record.traceback) from None
        except Finding as finding:
            self._restart(after=scenario)
            crashed = finding.record.verdict == "error"
            return Observation("wrong", f"It crashed its process. {finding}" if crashed else str(finding), crashed=True)
        return session.checker.judge_scenario(scenario)

    def _restart(self, *, after: Scenario) -> None:
        """The new process starts with the plain call too, since a library may keep the plan of its first call."""
        self._side.restart()
        if after != self._base and self._base_is_right:
            self._call(self._base)

    def _observe(self, scenario: Scenario) -> Observation:
        """An error that is only just over its limit is forgiven if the kernel is right on other random values."""
        first = self._try(scenario)
        if first.marginal:
            again = (self._try(replace(scenario, seed=scenario.seed + 10 * each)) for each in range(1, _MORE_SEEDS + 1))
            return next((each for each in again if each.outcome == "right"), first)
        return first

    def _fits(self, scenario: Scenario) -> bool:
        cost = self._session.checker.cost(scenario.workload, scenario.phase)
        return all(own <= most for own, most in zip(cost, self._largest_cost, strict=True))

    def _is_small(self, choices: Sequence[Scenario]) -> bool:
        return self._session.checker.cost(choices[0].workload, choices[0].phase)[1] <= _SMALL_BYTES

    def _check_first_that_fits(self, choices: Sequence[Scenario]) -> None:
        if scenario := next(filter(self._fits, choices), None):
            self._check(scenario)
        else:
            self._report(choices[0], Observation("skipped", "The oracle would take too long on this device."))

    def _check(self, scenario: Scenario) -> None:
        if (earlier := self.reports.get(scenario.name)) and earlier.outcome in ("wrong", "waived"):
            return
        # Several workloads may lead to the same call.
        call = replace(scenario, seed=0, workload=replace(scenario.workload, name=""))
        if call in self._called:
            return
        self._called.append(call)
        observation = self._observe(scenario)
        if observation.outcome == "wrong" and not observation.crashed and self._is_spoiled():
            self._restart(after=scenario)
            observation = self._observe(scenario)
        is_news = observation.outcome == "wrong" and not is_waived(scenario.name, self._side.side.waive)
        if is_news and "shape/" in scenario.name and not (self._has_shrunk or observation.crashed):
            self._has_shrunk = True
            scenario, observation = self._shrink(scenario, observation)
        self._report(scenario, observation)

    def _is_spoiled(self) -> bool:
        """Whether the plain call has become wrong. That is one fault, and must not be blamed on each later scenario."""
        if not self._base_is_right or (plain := self._observe(self._base)).outcome != "wrong":
            return False
        sentence = f"This call was right at first, and is wrong after the calls of other scenarios. {plain.sentence}"
        self._report(replace(self._base, name=_SPOILED), replace(plain, sentence=sentence))
        return True

    def _shrink(self, scenario: Scenario, observation: Observation) -> tuple[Scenario, Observation]:
        """Bisect each axis for a smaller size at which the kernel is still wrong."""
        end = time.monotonic() + _SHRINKING_S
        for name, allowed in free_ranges(scenario.workload, self._settings.ranges).items():
            size, step = scenario.workload.params[name], allowed.multiple_of
            if not isinstance(size, int) or allowed.values:
                continue
            passes, fails = -(-max(allowed.min, 1) // step) - 1, size // step
            while fails - passes > 1 and time.monotonic() < end:
                middle = (passes + fails) // 2
                smaller = scenario_list.resized(scenario, {name: middle * step})
                seen = self._observe(smaller)
                if seen.outcome == "wrong" and (observation.marginal or not seen.marginal):
                    shrunk = replace(seen, sentence=f"{seen.sentence} The shape was shrunk to this one.")
                    scenario, observation, fails = smaller, shrunk, middle
                else:
                    passes = middle
        return scenario, observation

    def _report(self, scenario: Scenario, observation: Observation) -> None:
        outcome, sentence, script = observation.outcome, observation.sentence or "It agrees with the oracle.", ""
        if outcome == "wrong":
            shape = ", ".join(f"{key}={value}" for key, value in scenario.workload.params.items())
            shape += "".join(
                f", repeated {each.count:,} times," for each in scenario.variations if isinstance(each, Repeated)
            )
            sentence = f"With {shape} in {scenario.workload.dtype}: {sentence}"
            if is_waived(scenario.name, self._side.side.waive):
                outcome = "waived"
        earlier = self.reports.get(scenario.name)
        if earlier and OUTCOMES_WORST_FIRST.index(earlier.outcome) <= OUTCOMES_WORST_FIRST.index(outcome):
            return
        if outcome == "wrong" and scenario.name != _SPOILED:
            script = self._session.checker.script(scenario, self._side.side.implementation)
        self.reports[scenario.name] = ScenarioReport(
            scenario.name, outcome, sentence, observation.error_map, script, self._timed.name
        )

    def _check_configs(self, shape: Scenario, configs: Mapping[str, Sequence[str]]) -> None:
        """All autotuned kernels change their config together, and one at a time only to find which is wrong."""

        def with_configs(name: str, places: dict[str, int]) -> Scenario:
            return replace(shape, name=name, variations=[Configs(places)])

        # A kernel that is wrong on this shape anyway would make every config look wrong.
        if not configs or self._observe(shape).outcome != "right":
            return
        for place in range(max(map(len, configs.values()))):
            kernels = [name for name, each in configs.items() if place < len(each)]
            together = self._observe(with_configs("autotune", dict.fromkeys(kernels, place)))
            for kernel in kernels:
                alone = with_configs(f"autotune/{kernel.partition(':')[0]}", {kernel: place})
                seen = self._observe(alone) if together.outcome != "right" and len(kernels) > 1 else together
                if seen.outcome != "right":
                    seen = replace(seen, sentence=f"Its config {place} is {configs[kernel][place]}. {seen.sentence}")
                self._report(alone, seen)

    def _check_huge(self, base: Scenario) -> None:
        scenarios = [replace(base, name="shape/huge")]
        for name, allowed in self._settings.ranges.items() if self._settings.thorough else ():
            if allowed.thorough and allowed.values and name in base.workload.params:
                narrow = scenario_list.resized(base, {name: min(allowed.values)})
                scenarios.append(replace(narrow, name=f"shape/huge+shape/{name}={min(allowed.values)}"))
        for scenario in scenarios:
            self._release()
            planned = self._plan_huge(scenario)
            if isinstance(planned, Observation):
                self._report(scenario, planned)
            else:
                self._session.checker.release()
                self._report(planned, self._observe(planned))
        self._release()

    def _plan_huge(self, scenario: Scenario) -> Scenario | Observation:
        if self._gpu_is_shared:
            return Observation("skipped", "Another process is on the GPU, and this needs most of its memory.")
        reason = Observation("skipped", "The card has no range along which the inputs can be repeated.")
        for name, allowed in free_ranges(scenario.workload, self._settings.ranges).items():
            if isinstance(scenario.workload.params[name], int) and allowed.multiple_of == 1 and not allowed.values:
                period = scenario_list.resized(scenario, {name: min(_HUGE_PERIOD, allowed.small + 1)})
                planned = self._session.checker.plan_repeats(period, name, _HUGE_ELEMENTS)
                if isinstance(planned, Repeated):
                    return replace(period, variations=[planned])
                reason = planned
        return reason
