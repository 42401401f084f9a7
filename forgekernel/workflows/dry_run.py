"""Carry out `--dry-run`: check the card, the candidate and the backend, and estimate the time, without a GPU."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forgekernel import durations
from forgekernel.cards import Workload, find_implementation, preflight
from forgekernel.cards.locations import own_file
from forgekernel.commits import Repository
from forgekernel.durations import Work
from forgekernel.errors import RefusedError, UsageError
from forgekernel.util.limits import BASELINE_RUNS
from forgekernel.workflows.baseline import runs
from forgekernel.workflows.common import lookup, scripts
from forgekernel.workflows.common.context import Context, Options, require_positive
from forgekernel.workflows.gate import bisect, compare, profile, script_gate, versions, watch
from forgekernel.workflows.gate.engine import comparison_kind
from forgekernel.workflows.gate.plan import in_phase, plan_check, require_regimes
from forgekernel.workflows.gate.targets import require_sustained

# A kind of job, its workloads, and how often it runs: at least, and at most.
_Jobs = list[tuple[str, Sequence[Workload], int, int]]


def plan(op: str, verb: str, flags: dict[str, Any], options: Options) -> dict[str, Any]:
    """`flags` are those of the command `verb`, by their names in Python."""
    start, context = time.monotonic(), Context(op, options)
    context.backend.validate()
    if flags.get("min_speedup") is not None:
        require_positive("--min-speedup", flags["min_speedup"])
    runs.check_request("library", flags.get("repeat", 1))
    planned: dict[str, Any] = {"op": op, "backend": context.backend.name, "workspace": str(context.workspace.root)}
    notes: list[str] = []
    if (command := flags.get("command")) is not None:
        planned["command"] = scripts.checked_script(command, flags.get("select"), flags.get("unit")).command
        if verb == "gate" and context.knows_machine:
            try:
                script_gate.find_baseline(context, flags.get("shape"), flags.get("hardware"), flags["frozen"])
            except RefusedError as refusal:
                notes.append(f"The command is refused. {refusal}")
        # A gate's reference is taken to need as long as the candidate.
        least, most = (
            [flags["repeat"]] * 2 if verb == "baseline" else [2 * min(script_gate.LOOKS), 2 * max(script_gate.LOOKS)]
        )
        jobs: _Jobs = [(durations.script_kind(command), (), least, most)]
    else:
        jobs = _plan_card(context, verb, flags, planned, notes)
    return planned | _estimate(context, jobs, time.monotonic() - start, notes) | {"notes": notes}


def _plan_card(context: Context, verb: str, flags: dict[str, Any], planned: dict[str, Any], notes: list[str]) -> _Jobs:
    card, names = context.card, flags["workloads"]
    _, every = in_phase(card, flags.get("phase"), card.matching_workloads(names or ["*"]))
    watch.require_attempts(flags.get("attempts"))
    if flags.get("against") is not None or flags.get("against_python") is not None:
        versions.require_live(frozen=flags["frozen"])
    preflight.check_card(card, [*every, *card.checks_for(every)])
    if verb == "compare":
        files = compare.candidates_at(flags["files"], flags["references"], no_refs=flags["no_refs"])
        planned["candidates"] = [each.name for each in files]
        planned["references"] = [] if flags["no_refs"] else list(card.select_references(flags["references"]))
        for each in files:
            try:
                preflight.check_implementation(card, each.implementation)
            except UsageError as error:
                notes.append(f"{each.name} would be listed as an error. {error}")
    elif flags.get("file") is None:
        planned["references"] = list(card.select_references(flags.get("references", ())))
    else:
        implementation = find_implementation(flags["file"], Path.cwd())
        planned["candidate"] = f"{implementation.file or implementation.module}:{implementation.function}"
        if verb == "watch":
            own_file(implementation)
        imports = preflight.check_implementation(card, implementation)
        notes += [
            f"The candidate imports {name}, which the backend's Python may lack." for name in context.absent(imports)
        ]
        if flags.get("against") is not None:
            repository = Repository(own_file(implementation))
            repository.require_file(repository.commit(flags["against"]))
        if flags.get("against_python") is not None:
            versions.checked_python(context, flags["against_python"])
    if not context.knows_machine:
        planned |= {"hardware": None, "workloads": list(names) or None, "checks": None}
        planned["note"] = "No job has looked at this cluster's nodes yet."
        return []
    _, selected = in_phase(card, flags.get("phase"), context.workloads(names))
    require_regimes([flags.get("regime", "burst")], selected[0].device)
    if verb == "profile" and flags["file"] is not None:
        profile.require_gpu(selected)
    context.cache_file(selected[0].device)
    machine = context.backend.known_machine(context.packages) if selected[0].device == "cuda" else None
    if machine and machine.sharing_fault:
        notes.append(f"The command is refused. {machine.sharing_fault}")
    planned["hardware"] = context.environment(selected[0].device).hardware
    planned |= {
        "workloads": [each.name for each in selected],
        "checks": [each.name for each in card.checks_for(selected)],
    }
    if verb in ("check", "gate") and card.file.options and any(each.name in card.workloads for each in selected):
        notes.append(f"If the kernel names an option ({', '.join(card.file.options)}), a further job may time it.")
    return _jobs(context, verb, flags, selected, notes)


def _jobs(context: Context, verb: str, flags: dict[str, Any], selected: list[Workload], notes: list[str]) -> _Jobs:
    on_gpu, gate = selected[0].device == "cuda", "sustained" if flags.get("regime") == "sustained" else "gate"

    def profiling(workloads: Sequence[Workload]) -> _Jobs:
        return [("profile", workloads, 1, 1)] if on_gpu and not flags.get("no_ncu") else []

    if verb == "check":
        return [("check", selected, 1, 1)]
    if verb == "compare":
        count = len(flags["files"])
        if not flags["no_refs"]:
            count += len(
                compare.with_references(plan_check(context, [], selected, None, None), flags["references"])[0].sides
            )
        return [(comparison_kind(count), selected, 1, 1)]
    if verb == "bisect":
        _, repository, good, bad = bisect.commits_of(flags["file"], flags["good"], flags["bad"])
        count = len(repository.suspects(bad, [good]))
        return [
            (gate, selected, 1, 1),
            (gate, selected[:1], 1 + int(math.log2(count)), 1 + math.ceil(math.log2(count))),
        ]
    if flags.get("against") is not None or flags.get("against_python") is not None:
        return [(gate, selected, 1, 1)]
    found = lookup.entries(context, selected)
    if verb == "baseline":
        own = [entry for entry in found if lookup.is_own(context, entry, flags["role"] or "library")]
        if len(lookup.targets(own, selected)) == len(selected) and not flags["force"]:
            notes.append("This machine has this baseline already, so without --force the command is refused.")
        return [("measure", selected, flags["repeat"], flags["repeat"]), *profiling(selected)]
    jobs: _Jobs = []
    if lacking := [each for each in selected if each.name not in lookup.targets(found, selected)]:
        measures = flags["file"] is not None and not flags.get("frozen")
        outcome = "one is measured first" if measures else "the command is refused"
        notes.append(f"This machine has no baseline for {', '.join(each.name for each in lacking)}, so {outcome}.")
        jobs = [("measure", lacking, BASELINE_RUNS, BASELINE_RUNS), *profiling(lacking)] if measures else []
    elif flags.get("frozen") and gate == "sustained":
        baselines = {name: entry.baseline for name, entry in lookup.targets(found, selected).items()}
        require_sustained(context, baselines, in_phase(context.card, flags.get("phase"), [])[0])
    if verb == "profile":
        return [*jobs, ("check", selected, 1, 1), *profiling(selected)] if flags["file"] is not None else []
    if verb == "watch":
        notes.append("The estimate is a gate's, and stands for the start of the watch and its first attempt.")
    return [
        *jobs,
        (gate, selected, 1, 1),
        *(profiling(selected) if verb == "gate" and context.card.file.gate.ncu else []),
    ]


def _estimate(context: Context, jobs: _Jobs, own_s: float, notes: list[str]) -> dict[str, Any]:
    """The dry run has just paid what the command pays before its first job: `own_s`."""
    earlier, parts = durations.read(context.workspace), [durations.Estimate(own_s, own_s, own_s)]
    for kind, workloads, least, most in jobs:
        work = Work(context.operator.name, context.backend.name, kind, [each.name for each in workloads])
        if one := durations.estimate(earlier, work):
            parts.append(one.times(least, most))
    if not jobs or len(parts) <= len(jobs):
        notes.append("There is no estimate, because this workspace has not yet run such jobs on this backend.")
        return dict.fromkeys(("estimate_s", "estimate_low_s", "estimate_high_s"))
    low_s, likely_s, high_s = (round(each, 1) for each in durations.total(parts))
    return {"estimate_s": likely_s, "estimate_low_s": low_s, "estimate_high_s": high_s}
