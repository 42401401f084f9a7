"""Show the ranking of `compare`, in the terminal or as Markdown for a pull request."""

import itertools
from collections.abc import Callable

from rich.console import Console

from forgekernel.report.scenarios import exceptions
from forgekernel.report.sweeps import Point, axis_of, print_plots
from forgekernel.report.terminal import console, number, print_notes, print_table, say
from forgekernel.report.text import code_span, counted
from forgekernel.results import RankedKernel, Ranking, WorkloadRanking

_MOST_CHARACTERS = 400


def _headers(ranking: Ranking) -> list[str]:
    time = "GPU ms" if ranking.device == "cuda" else "CPU ms"
    return ["#", "kernel", "verdict", time, "speed-up", "interval", "peak MB"]


def _rows(workload: WorkloadRanking, quote: Callable[[str], str]) -> list[list[str]]:
    rows = []
    for place, each in enumerate(workload.ranking, 1):
        name = f"{quote(each.name)} (reference)" if each.is_reference else quote(each.name)
        if each.ms is None or each.peak_memory_bytes is None:
            rows.append(["–", name, each.verdict, "–", "–", "–", "–"])
            continue
        is_base = each.speedup_low == each.speedup_high
        interval = "–" if is_base else f"{each.speedup_low:.3f} to {each.speedup_high:.3f}"
        figures = [number(each.ms), f"{each.speedup:.3f}×", interval, number(each.peak_memory_bytes / 1e6, 3)]
        rows.append([str(place), name, "correct" if is_base else each.verdict, *figures])
    return rows


def _remarks(workload: WorkloadRanking, quote: Callable[[str], str]) -> list[str]:
    remarks = [
        f"{quote(each.name)} and {quote(slower.name)} cannot be told apart: their intervals overlap."
        for each, slower in itertools.pairwise(workload.ranking)
        if each.tied_with_next
    ]
    remarks += [
        f"{quote(each.name)}: {quote(' '.join(each.reasons))}" for each in workload.ranking if each.ms and each.reasons
    ]
    for each in (each for each in workload.ranking if each.ms):
        remarks += [f"{quote(each.name)}, {quote(line)}" for line, _ in exceptions(each.scenarios)]
    for absent in workload.unavailable:
        why = f"{absent.reason} {absent.remedy or ''}".strip()
        remarks.append(f"{quote(absent.reference)} is left out: {quote(why)}")
    return remarks


def _failed(ranking: Ranking) -> list[RankedKernel]:
    """A kernel that fails on one workload is timed on none."""
    return [each for each in ranking.workloads[0].ranking if each.ms is None]


def _title(workload: WorkloadRanking, quote: Callable[[str], str]) -> str:
    over = f"speed-ups over {quote(workload.relative_to)}" if workload.relative_to else "nothing could be timed"
    return f"{quote(workload.name)}: {over}"


def _conclusion(ranking: Ranking, quote: Callable[[str], str]) -> str:
    files = [each for each in ranking.workloads[0].ranking if not each.is_reference]
    if failed := [each for each in files if each.ms is None]:
        return (
            f"FAILED: {len(failed)} of {counted(len(files), 'file')} did not pass the checks and got no time. "
            "Fix the errors above, and compare again."
        )
    if not files:
        return "Only the references were ranked. Name files to rank them too."
    command = quote(f"forge {ranking.op} gate FILE")
    return f"PASSED: every file is correct. To test one against the card's required speed-up, run: {command}"


def _print_sweep(out: Console, ranking: Ranking) -> None:
    timed = {one.name: {each.name: each for each in one.ranking if each.ms} for one in ranking.workloads}
    kernels = {name: each.is_reference for row in timed.values() for name, each in row.items()}
    if not (kernels and axis_of(list(timed))):
        return
    out.print()
    rows = [[name, *(number(row[each].ms if each in row else None) for each in kernels)] for name, row in timed.items()]
    print_table(out, ["workload", *(f"{name} ms" for name in kernels)], rows)
    for name in (name for name, is_reference in kernels.items() if not is_reference):
        points = [
            Point(workload, each.ms, each.ms * each.speedup, each.speedup, each.verdict)
            for workload, row in timed.items()
            if (each := row.get(name)) and each.ms and each.speedup
        ]
        print_plots(out, name, points)


def print_ranking(ranking: Ranking) -> None:
    out = console()
    say(out, f"{ranking.op} ({ranking.phase}, {ranking.hardware}, seed {ranking.seed})", "bold")
    for workload in ranking.workloads:
        say(out, f"\n{_title(workload, str)}", "bold")
        if workload.ranking:
            print_table(out, _headers(ranking), _rows(workload, str), labels=3)
        for remark in _remarks(workload, str):
            say(out, remark)
    for each in _failed(ranking):
        say(out, f"\n{each.name} ({each.verdict})", "bold red")
        if each.traceback:
            say(out, each.traceback.rstrip(), "dim")
        say(out, "\n".join(each.reasons))
    _print_sweep(out, ranking)
    out.print()
    print_notes(out, ranking.notes)
    say(out, _conclusion(ranking, str), "bold green" if ranking.passed else "bold red")


def markdown(ranking: Ranking) -> str:
    """Users' names and messages stand in code spans, where GitHub leaves them as they are."""

    def quote(text: str) -> str:
        return code_span(text, _MOST_CHARACTERS)

    def cell(text: str) -> str:
        return code_span(text, _MOST_CHARACTERS, in_table=True)

    blocks = [f"### {quote(ranking.op)}, {ranking.phase}, on {quote(ranking.hardware)}"]
    for workload in ranking.workloads:
        table = [_headers(ranking), ["--:", "---", "---", "--:", "--:", "--:", "--:"], *_rows(workload, cell)]
        blocks += [_title(workload, quote), "\n".join(f"| {' | '.join(row)} |" for row in table)]
        blocks.append("\n".join(f"- {remark}" for remark in _remarks(workload, quote)))
    lines = [f"{quote(each.name)} ({each.verdict}): {quote(' '.join(each.reasons))}" for each in _failed(ranking)]
    blocks.append("\n".join(f"- {line}" for line in (*lines, *map(quote, ranking.notes))))
    return "\n\n".join(filter(None, blocks)) + "\n"
