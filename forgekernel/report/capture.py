"""Show a captured training step in the terminal, and write its page and its JSON file."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import msgspec

from forgekernel.report import page
from forgekernel.report.files import ensure_replaceable, write_report
from forgekernel.report.terminal import console, number, print_notes, print_table, say
from forgekernel.training.records import Capture, CapturedSite
from forgekernel.worker.protocol.training import PROBLEM_MARK, TensorFacts

_MARKS = {"capture.html": re.escape(page.MARK), "capture.json": r'\{\s*"schema_version": \d+,\s*"command"'}
# The terminal leaves out the sites below this share that match no card.
_LEAST_SHARE = 0.005


def shapes(tensors: Mapping[str, TensorFacts]) -> str:
    """Strides are shown unless the tensor is contiguous."""
    parts = []
    for name, each in tensors.items():
        expected, is_contiguous = 1, True
        for size, stride in zip(reversed(each.shape), reversed(each.strides), strict=True):
            is_contiguous, expected = is_contiguous and (size == 1 or stride == expected), expected * size
        parts.append(f"{name} {each.dtype}{each.shape}{'' if is_contiguous else f' strides {each.strides}'}")
    return ", ".join(parts)


def roofline_text(site: CapturedSite) -> str:
    """The time that is left with the best library, over the roofline's."""
    left_ms = site.ms - (site.best.saves_ms or 0 if site.best else 0)
    return f"{left_ms / site.roofline_ms:.1f}×" if site.roofline_ms else "–"


def ensure_writable(folder: Path) -> None:
    for name, mark in _MARKS.items():
        ensure_replaceable(folder / name, mark)


def write_files(captured: Capture, folder: Path) -> Path:
    """Return the page's path."""
    template = page.templates().get_template("capture.html")
    html = template.render(
        captured=captured, command=shlex.join(captured.command), shapes=shapes, roofline=roofline_text
    )
    for (name, mark), text in zip(
        _MARKS.items(), (html, msgspec.json.format(msgspec.json.encode(captured)).decode()), strict=True
    ):
        write_report(folder / name, text, mark)
    for site in captured.sites:
        if site.problem:
            write_report(_problem_file(site, folder), site.problem, re.escape(PROBLEM_MARK))
    return folder / "capture.html"


def _problem_file(site: CapturedSite, folder: Path) -> Path:
    return folder / "sites" / (re.sub(r"[^\w.]", "_", site.name) + ".py")


def print_capture(captured: Capture, html: Path) -> None:
    out, unit = console(), "GPU ms" if captured.device == "cuda" else "CPU ms"
    rank = f", rank 0 of {captured.ranks}" if captured.ranks > 1 else ""
    say(out, f"A step takes {number(captured.step_ms)} ms ({captured.hardware}{rank}).", "bold")
    shown = [each for each in captured.sites if each.op or each.share >= _LEAST_SHARE]
    rows = [
        [
            *(each.name, each.op or "", each.best.name if each.best else ""),
            *(number(each.ms, 3), f"{each.share:.1%}", number(each.forward_ms, 3), number(each.backward_ms, 3)),
            *(str(each.calls or ""), number(each.best.saves_ms, 3) if each.best else "", roofline_text(each)),
        ]
        for each in shown
    ]
    headers = [
        "site",
        "card",
        "best library",
        unit,
        "share",
        "forward",
        "backward",
        "calls",
        "saves ms",
        "over roofline",
    ]
    print_table(out, headers, rows, labels=3)
    if left := [each.share for each in captured.sites if each not in shown]:
        say(out, f"Smaller sites take {sum(left):.1%} together.", "dim")
    matched = ((site.op, each) for site in shown if site.op for each in site.workloads)
    lines = (f"{op} {one.name}: {shapes(one.inputs)}; upstream {shapes(one.upstream) or 'none'}" for op, one in matched)
    for line in dict.fromkeys(lines):
        say(out, line, "dim")
    untried = ((site.op, each) for site in shown for each in site.libraries if each.reason)
    print_notes(out, [*dict.fromkeys(f"{op} {each.name}: {each.reason}" for op, each in untried), *captured.notes])
    print_notes(
        out, (f"No card can be made of {each.name}. {each.no_problem}" for each in captured.sites if each.no_problem)
    )
    if captured.overlays:
        say(out, f"New workloads are in {', '.join(captured.overlays)}.")
    say(out, f"The page is {html}.")
    if best := captured.recommended:
        uses = [word for op, each in best.items() for word in ("--use", f"{op}={each.name}")]
        saved = number(sum(each.saves_ms or 0 for each in best.values()), 3)
        command = shlex.join(["forge", "step", *uses, "--", *captured.command])
        say(out, f"The libraries would save about {saved} {unit}. To try them: {command}")
    if largest := next((each for each in shown if each.op), None):
        watch = f"forge {largest.op} watch FILE --workload {largest.workloads[0].name}"
        say(out, f"To write a kernel for the largest match: {watch}")
    if unmatched := next((each for each in captured.sites if each.problem), None):
        file = shlex.quote(os.path.relpath(_problem_file(unmatched, html.parent)))
        say(out, f"To make a card of the largest site that has none: forge new NAME --from {file}")
