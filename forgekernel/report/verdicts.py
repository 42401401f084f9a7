"""Show the outcome of `check` and `gate` in the terminal."""

import shlex

from rich.console import Console

from forgekernel import invocation
from forgekernel.report.scenarios import print_scenarios
from forgekernel.report.sweeps import Point, axis_of, print_plots
from forgekernel.report.terminal import console, number, print_notes, print_readings, print_sustained, print_table, say
from forgekernel.report.wording import caveats, megabytes
from forgekernel.results import Result

_SPEED_UP = "Make it faster, or lower --min-speedup."
WITHOUT_A_SPEED = {
    "incorrect": "its results are incorrect. Fix the error above, and run this again.",
    "rejected": "it was rejected for breaking the rule or limit above. Change that, and run this again.",
    "error": "it stopped with the error above, so nothing was measured. Fix that, and run this again.",
    "inconclusive": "the measurement is inconclusive, so it may be good enough or not. See the advice above.",
}


def print_result(result: Result) -> None:
    out = console()
    facts = [
        result.phase,
        result.regime if result.regime != "burst" else None,
        result.hardware,
        None if result.seed is None else f"seed {result.seed}",
    ]
    say(out, f"{result.op}: {result.candidate} ({', '.join(filter(None, facts))})", "bold")
    timed = [each for each in result.workloads if each.speedup is not None]
    if timed:
        is_sweep = axis_of([each.name for each in timed]) is not None
        if not is_sweep and (readings := [each.reading for each in timed if each.reading]):
            print_readings(out, readings)
        print_sustained(out, {each.name: each.sustained for each in timed})
        headers = ["workload", "reference", "window", "reference ms", "candidate ms", "speed-up", "interval"]
        headers += ["reference MB", "candidate MB", "verdict"]
        rows = [
            [
                *(each.name, str(each.reference), f"{'CPU ' if result.device == 'cpu' else ''}{each.window}"),
                *(number(each.reference_ms), number(each.candidate_ms), f"{each.speedup:.3f}×"),
                f"{each.speedup_low:.3f} to {each.speedup_high:.3f}",
                megabytes(each.reference_peak_memory_bytes),
                megabytes(each.peak_memory_bytes),
                str(each.verdict),
            ]
            for each in timed
        ]
        print_table(out, headers, rows, labels=3)
    if result.traceback:
        say(out, result.traceback.rstrip(), "dim")
    print_scenarios(out, result.scenarios)
    print_notes(out, result.notes)
    for reason in result.reasons:
        say(out, reason)
    for each in timed:
        for line in each.ncu:
            if line.status == "passed":
                say(out, f"{each.name}: {line.sentence}")
    points = [
        Point(each.name, each.candidate_ms, each.reference_ms, each.speedup, str(each.verdict))
        for each in timed
        if each.candidate_ms and each.reference_ms and each.speedup
    ]
    print_plots(out, result.candidate, points)
    if result.passed:
        for caveat in caveats(result.workloads):
            say(out, f"warning: {caveat}", "bold yellow")
    print_last_line(out, result, _conclusion(result))


def print_last_line(out: Console, result: Result, conclusion: str) -> None:
    word, colour = {0: ("PASSED", "green"), 5: ("NOT PASSED", "yellow")}.get(result.exit_code, ("FAILED", "red"))
    say(out, f"{word}: {conclusion}", f"bold {colour}")


def _gate_command(checked: Result) -> str:
    """`gate` takes every flag of `check`, and needs them to judge the same calls."""
    command = invocation.current()
    if command and command.arguments[:2] == [checked.op, "check"]:
        return shlex.join([checked.op, "gate", *command.arguments[2:]])
    return shlex.join([checked.op, "gate", checked.candidate])


def _conclusion(result: Result) -> str:
    """Say what happened, and what to do next."""
    file = shlex.quote(result.candidate)
    if result.verdict == "correct":
        return f"it is correct in every call that was checked. To compare its speed: forge {_gate_command(result)}"
    if result.verdict in WITHOUT_A_SPEED:
        return WITHOUT_A_SPEED[result.verdict]
    # A bench script's figure for all its workloads together may be what fails.
    worst = min(result.workloads, key=lambda each: (each.passed, each.speedup or 0))
    if worst.passed and not result.passed:
        return f"{result.speedup:.3f}× as fast overall, below the required {result.min_speedup:g}×. {_SPEED_UP}"
    speed = f"{worst.speedup:.3f}× as fast as {worst.reference}"
    if len(result.workloads) > 1:
        speed += f" on its worst workload, {worst.name}"
    if not result.passed:
        profile = f" To see where the time goes: forge {result.op} profile {file}" if result.device == "cuda" else ""
        return f"{speed}, below the required {result.min_speedup:g}×. {_SPEED_UP}{profile}"
    if result.verdict == "faster":
        return f"{speed}. To see it beside earlier results: forge {result.op} history"
    doubt = " (no measurable difference)" if worst.verdict == "same" else ""
    return f"{speed}{doubt}, within the allowed {result.min_speedup:g}×. To require a gain, add --min-speedup 1."
