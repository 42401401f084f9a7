"""Print the outcome of `bisect` in the terminal."""

from forgekernel.commits import Commit
from forgekernel.report.terminal import console, print_table, say
from forgekernel.workflows.gate.bisect import Bisection

_SUBJECT_WIDTH = 50


def _describe(commit: Commit) -> str:
    return f"{commit.short} {commit.subject} ({commit.author}, {commit.date[:10]})"


def print_bisection(found: Bisection) -> None:
    out = console()
    span = f"from {found.good.short} to {found.bad.short}"
    say(out, f"{found.op}: {found.candidate} on {', '.join(found.workloads)}, {span}", "bold")
    rows = [
        [
            step.commit.short,
            step.commit.subject[:_SUBJECT_WIDTH],
            step.finding,
            f"{step.speedup:.3f}×" if step.speedup else "–",
        ]
        for step in found.steps
    ]
    print_table(out, ["commit", "subject", "finding", "speed-up over GOOD"], rows, labels=3)
    if found.threshold:
        say(out, f"A commit counts as bad if its speed-up is below {found.threshold:.3f}×.", "dim")
    for step in found.steps:
        if step.finding == "skipped":
            say(out, f"{step.commit.short} was skipped: {step.reason}", "yellow")
    if found.culprit:
        say(out, found.steps[-1].reason)
        say(out, f"The first {found.fault} commit is {_describe(found.culprit)}.", "bold")
    elif len(found.suspects) == 1:
        say(out, f"{_describe(found.suspects[0])} was bad once, but not when it was measured again.", "bold yellow")
    else:
        say(out, f"The first {found.fault} commit is one of these:", "bold yellow")
        for commit in found.suspects:
            say(out, f"  {_describe(commit)}")
