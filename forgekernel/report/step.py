"""Show the outcome of `step` in the terminal."""

from forgekernel.report.terminal import console, number, print_notes, print_table, say
from forgekernel.report.text import counted
from forgekernel.report.verdicts import WITHOUT_A_SPEED, print_last_line
from forgekernel.training.records import Estimate, StepResult

_LABELS = {"wall_ms": "wall ms", "gpu_ms": "GPU ms", "tokens_per_s": "tokens a second", "peak_memory_bytes": "peak MB"}


def _with_interval(estimate: Estimate, unit: float) -> str:
    value, low, high = (number(each / unit) for each in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def print_step(result: StepResult) -> None:
    out = console()
    say(out, f"step: {result.candidate} ({result.hardware})", "bold")
    rows = []
    for name, each in result.measures.items():
        unit = 1e6 if name == "peak_memory_bytes" else 1
        rows.append([_LABELS[name], *(_with_interval(one, unit) for one in (each.before, each.after))])
        gain = each.ratio
        if name == "tokens_per_s":
            gain = Estimate(1 / gain.value, 1 / gain.high, 1 / gain.low)
        rows[-1].append(_with_interval(gain, 1))
    if rows:
        print_table(out, ["", "before", "after", "times better"], rows)
    for site, count in result.checked.items():
        say(out, f"{site}: right in {counted(count, 'call')}.")
    if result.traceback:
        say(out, result.traceback.rstrip(), "dim")
    print_notes(out, result.notes)
    for reason in result.reasons:
        say(out, reason)
    if result.verdict in WITHOUT_A_SPEED:
        conclusion = WITHOUT_A_SPEED[result.verdict]
    else:
        limit = "within the allowed" if result.passed else "below the required"
        speed = f"{result.speedup:.3f}× as fast, {limit} {result.min_speedup:g}×"
        conclusion = f"every replaced call was right, and the step is {speed}."
    print_last_line(out, result, conclusion)
