"""Print the results of `forge warmup` in the terminal."""

import shlex

from forgekernel.report.terminal import console, print_notes, print_table, say
from forgekernel.worker.protocol.caches import CacheContents, CacheLabel, Counts
from forgekernel.workflows.warmup.records import Group, LoadedCache, Warmup


def print_warmup(warmup: Warmup) -> None:
    out = console()
    if warmup.dry_run:
        say(out, f"Dry run on the {'GPU' if warmup.device == 'cuda' else 'CPU'}: nothing was compiled or written.")
    headers = ["operator", "reference", "steps", "seconds", "compiled", "autotuned"]
    headers += ["compiled after a load", "autotuned after a load"]
    print_table(out, headers, [_row(group, warmup.dry_run) for group in warmup.groups], labels=2)
    for group in warmup.groups:
        steps: dict[str, list[str]] = {}
        for failure in group.failures:
            steps.setdefault(failure.reason, []).append(failure.step)
        for reason, names in steps.items():
            say(out, f"{group.op} {group.reference} failed at {', '.join(names)}: {reason}", "red")
        if group.after_load not in (None, Counts(0, 0)):
            print_notes(out, [f"{group.op} {group.reference} still compiles after a load. See docs/tasks/warmup.md."])
    for each in warmup.unavailable:
        say(out, f"{each.op} {each.reference} is unavailable: {each.reason} {each.remedy or ''}".strip(), "dim")
    if warmup.made_on and warmup.contents:
        state = "" if warmup.complete else ", without the steps that failed"
        say(out, f"Wrote {warmup.file} ({(warmup.size_bytes or 0) / 1e6:.1f} MB){state}.", "bold")
        say(out, _summary(warmup.made_on, warmup.contents))


def print_loaded(loaded: LoadedCache) -> None:
    out = console()
    done = f"Dry run: {loaded.file} is intact and matches this machine; nothing was written."
    say(out, done if loaded.dry_run else f"Loaded {loaded.file}.", "bold")
    say(out, _summary(loaded.made_on, loaded.contents))
    print_notes(out, loaded.notes)
    if not loaded.dry_run:
        say(out, "To use it:")
        say(out, "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in loaded.env.items()))


def _row(group: Group, dry_run: bool) -> list[str]:
    steps = str(len(group.steps)) if dry_run else f"{len(group.done)} of {len(group.steps)}"
    row = [group.op, group.reference, steps, "–" if group.time_s is None else f"{group.time_s:.0f}"]
    for counts in (group.cold, group.after_load):
        row += [str(counts.compiled), str(counts.autotuned)] if counts else ["–", "–"]
    return row


def _summary(label: CacheLabel, contents: CacheContents) -> str:
    versions = {"arch": label.arch, "Python": label.python, "torch": label.torch, "Triton": label.triton}
    facts = ", ".join(f"{name} {version}" for name, version in (versions | label.packages).items() if version)
    return (
        f"Triton kernels: {contents.triton_kernels}. Autotuning results: {contents.autotune_results}. "
        f"torch.compile graphs: {contents.torch_graphs}.\nMade on {label.hardware}; {facts}."
    )
