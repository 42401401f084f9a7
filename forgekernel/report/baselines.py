"""Baselines in the terminal."""

from rich.console import Console

from forgekernel import anchors
from forgekernel.archive.records import Baseline, fastest
from forgekernel.ncu import readable_name
from forgekernel.report.terminal import console, number, print_notes, print_readings, print_sustained, print_table, say
from forgekernel.results import ArchiveEntry

_KERNELS_SHOWN = 5
_OTHERS_SHOWN = 20


def print_baselines(op: str, shown: list[ArchiveEntry], others: list[ArchiveEntry], *, selected: bool = False) -> None:
    """`selected` says that this machine has baselines, and that the flags have excluded them all."""
    out = console()
    if selected:
        say(out, f"There is no such baseline of {op} for this machine. Choose one of those below.", "bold")
    elif not shown:
        remedy = f"`forge {op} baseline` measures a card's references, and with --ref-cmd a bench script."
        say(out, f"There is no such baseline of {op} for this machine. {remedy}", "bold")
    for index, entry in enumerate(shown):
        if index:
            out.print()
        _print_record(out, entry)
    by_hardware: dict[str, list[ArchiveEntry]] = {}
    for entry in others:
        by_hardware.setdefault(entry.baseline.hardware or "unnamed hardware", []).append(entry)
    for hardware, entries in by_hardware.items():
        say(out, f"\nOther records, on {hardware}:", "bold")
        for entry in entries[:_OTHERS_SHOWN]:
            baseline = entry.baseline
            basis, time_ms = next(iter(anchors.windows_of(baseline).items()))
            what = ", ".join(baseline.workloads) or baseline.shape or op
            say(
                out,
                f"  {baseline.created[:10]} {baseline.role}, {baseline.ref_name or 'unnamed'}: "
                f"{number(time_ms)} ms ({basis}) over {what}",
            )
            say(out, f"    {'; '.join(entry.differences) or 'superseded, or not asked for'}", "dim")
        if len(entries) > _OTHERS_SHOWN:
            say(out, f"  and {len(entries) - _OTHERS_SHOWN:,} more, which --json lists.")


def _print_record(out: Console, entry: ArchiveEntry) -> None:
    baseline = entry.baseline
    say(out, f"{baseline.op}: {baseline.role} baseline on {baseline.hardware or 'unnamed hardware'}", "bold")
    if baseline.readings:
        order = {name: index for index, name in enumerate(baseline.workloads)}
        readings = [each for each in baseline.readings if each.workload in order]
        readings.sort(key=lambda each: (order[each.workload], each.phase != baseline.phase, each.anchor_ms))
        print_readings(out, readings, [fastest(readings, name, str(baseline.phase)) for name in order])
        print_sustained(out, baseline.sustained)
        _print_approximate(out, baseline)
    else:
        _print_figures(out, baseline)
    if baseline.spread is not None:
        # A card's runs are ranked by their anchor, and a script's by `ms`.
        times_ms = [run.ms_device or run.ms for run in baseline.runs] if baseline.readings else baseline.samples_ms
        say(out, f"Runs: {', '.join(map(number, times_ms))} ms; spread {baseline.spread:.1%}. The fastest is kept.")
    if baseline.kernels:
        title = f"kernels of {baseline.workloads[0]}" if baseline.readings else "kernel"
        rows = [
            [
                readable_name(each.name),
                str(each.launches or "–"),
                number(each.time_ns and each.time_ns / 1e3),
                number(each.pct, 3),
            ]
            for each in baseline.kernels[:_KERNELS_SHOWN]
        ]
        print_table(out, [title, "launches", "µs", "%"], rows)
    for each in baseline.unavailable:
        where = f" on {each.workload}" if each.workload else ""
        say(out, f"unavailable: {each.reference}{where}. {each.reason} {each.remedy or ''}".rstrip(), "yellow")
    print_notes(out, baseline.notes)
    job = f", job {baseline.job}" if baseline.job else ""
    say(out, f"Archived {baseline.created[:10]} on {baseline.environment.host}{job}: {entry.path}", "dim")


def _print_approximate(out: Console, baseline: Baseline) -> None:
    rows = []
    for each in baseline.approximate:
        reading, error = each.reading, each.error
        labels = [reading.workload, reading.phase, str(reading.reference), f"{error.tensor}, by {error.measure}"]
        figures = [number(reading.anchor_ms), number(reading.peak_memory_bytes / 1e6, 3)]
        rows.append([*labels, f"{error.error:.1e}", f"{error.limit:.1e}", *figures])
    if rows:
        headers = ["workload", "phase", "approximate", "largest error in", "error", "limit", "ms", "peak MB"]
        print_table(out, headers, rows, labels=4)
        say(out, "An approximate reference is never the target.", "dim")


def _print_figures(out: Console, baseline: Baseline) -> None:
    labels = {"reference": baseline.ref_name, "shape": baseline.shape}
    labels["command"] = baseline.script.command if baseline.script else None
    for label, text in labels.items():
        if text:
            say(out, f"{label}: {text}")
    figures = {f"{basis} ms": time_ms for basis, time_ms in anchors.windows_of(baseline).items()} | {
        "host ms": baseline.host_enqueue_ms,
        "host / pipelined": baseline.host_bound_ratio,
        "TFLOP/s": baseline.tflops,
        "MFU %": baseline.mfu,
    }
    print_table(out, list(figures), [[number(value, 5) for value in figures.values()]], labels=0)
    if baseline.workloads:
        rows = [[name, number(baseline.workload_ms.get(name), 5)] for name in baseline.workloads]
        print_table(out, ["workload", "ms"], rows)
