"""The outcome of `check` and `gate` in the terminal."""

from forgekernel.report.terminal import console, number, print_notes, print_readings, print_sustained, print_table, say
from forgekernel.results import Result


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
        if readings := [each.reading for each in timed if each.reading]:
            print_readings(out, readings)
        print_sustained(out, {each.name: each.sustained for each in timed})
        headers = ["workload", "reference", "window", "reference ms", "candidate ms", "speed-up", "interval", "verdict"]
        rows = [
            [
                *(each.name, str(each.reference), f"{'CPU ' if result.device == 'cpu' else ''}{each.window}"),
                *(number(each.reference_ms), number(each.candidate_ms), f"{each.speedup:.3f}×"),
                *(f"{each.speedup_low:.3f} to {each.speedup_high:.3f}", str(each.verdict)),
            ]
            for each in timed
        ]
        print_table(out, headers, rows, labels=3)
    if result.traceback:
        say(out, result.traceback.rstrip(), "dim")
    print_notes(out, result.notes)
    for reason in result.reasons:
        say(out, reason)
    for each in timed:
        for line in each.ncu:
            if line.status == "passed":
                say(out, f"{each.name}: {line.sentence}")
    word, colour = {0: ("PASSED", "green"), 5: ("NOT PASSED", "yellow")}.get(result.exit_code, ("FAILED", "red"))
    say(out, f"{word}: {result.verdict}", f"bold {colour}")
