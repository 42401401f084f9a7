"""Render summary.md for a pull request or a CI step summary. Long lists are truncated, so that it stays short."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from forgekernel.history.records import Finding, Point, Trends
from forgekernel.history.words import differences_of
from forgekernel.nightly.records import GateRun, Night
from forgekernel.report.overview import CPU_TIMES, SIMULATED, overview
from forgekernel.report.text import code_span
from forgekernel.report.wording import claim, interval_of, moment, status_text, what_of, window_of

T = TypeVar("T")

MARK = "<!-- forge nightly summary -->"
_MOST_ITEMS, _MOST_ROWS, _MOST_DIFFERENCES = 5, 12, 4
_NAME, _SENTENCE = 60, 300


def summary(night: Night, trends: Trends) -> str:
    view = overview(night, trends)
    _, word, subject, text = view.headline
    counts = Counter(each.status for each in night.gates)
    facts = [code_span(moment(night.started), _NAME)]
    facts += [f"commit {code_span(night.commit[:12], _NAME)}"] if night.commit else []
    facts += [f"gates: {', '.join(f'{count:,} {status}' for status, count in counts.items()) or 'none'}"]
    blocks = [f"{MARK}\n## {word}: {f'{code_span(subject, _NAME)} ' if subject else ''}{text}", " · ".join(facts)]
    if view.is_simulated:
        blocks.append(f"> **{SIMULATED}**")
    if view.has_cpu_times:
        blocks.append(f"> {CPU_TIMES}")
    for answer in view.answers:
        blocks += [f"**{answer.question}** {answer.word}. {answer.detail}.", _list(answer.findings, _finding)]
    if view.unexplained:
        blocks += ["**Failed gates**", _list(view.unexplained, _gate)]
    if view.unsettled:
        blocks += ["**Gates without a verdict**", _list(view.unsettled, _gate)]
    if view.latest:
        blocks.append(_table(view.latest))
    blocks.append(_list(night.notes, lambda note: code_span(note, _SENTENCE)))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _list(items: Sequence[T], line: Callable[[T], str]) -> str:
    lines = [line(each) for each in items[:_MOST_ITEMS]]
    if len(items) > _MOST_ITEMS:
        lines.append(f"and {len(items) - _MOST_ITEMS:,} more in `report.html`")
    return "\n".join(f"- {each}" for each in lines)


def _finding(finding: Finding) -> str:
    text = f"{code_span(finding.subject, _NAME)} **{claim(finding)}**"
    if key := finding.key:
        text += f" on {code_span(f'{key.op}, {key.workload}, {key.regime}', 2 * _NAME)}"
    if finding.since:
        text += f" since {code_span(finding.since[:10], _NAME)}"
    if finding.kind == "kernel" and not finding.red:
        text += " (not confirmed)"
    if finding.problem in ("wrong", "below_threshold"):
        text += f": {code_span(what_of(finding), _SENTENCE)}"
    changed = [
        code_span(f"{what}: {before} → {after}", 2 * _NAME)
        for what, before, after in differences_of(finding.differences)
    ]
    if changed:
        more = f" and {len(changed) - _MOST_DIFFERENCES} more" if len(changed) > _MOST_DIFFERENCES else ""
        when = "since" if finding.shape == "drift" else "then"
        text += f". Changed {when}: {', '.join(changed[:_MOST_DIFFERENCES])}{more}"
    return f"{text}."


def _gate(gate: GateRun) -> str:
    reason = f": {code_span(gate.reasons[0], _SENTENCE)}" if gate.reasons else ""
    return f"{code_span(f'{gate.op} {gate.candidate}', 2 * _NAME)}, {gate.status}{reason}"


def _table(points: Sequence[Point]) -> str:
    def name(text: str) -> str:
        return code_span(text, _NAME, in_table=True)

    rows = [["kernel", "workload", "regime, window", "reference", "speed-up", "interval", "result"]]
    rows.append(["---"] * 4 + ["--:", "--:", "---"])
    for point in sorted(points, key=lambda each: (not each.red, each.passed is not False))[:_MOST_ROWS]:
        key = point.key
        kernel = [name(key.op), name(key.candidate), *(["on", name(key.backend)] if key.backend else [])]
        rows.append(
            [
                *(" ".join(kernel), name(key.workload), name(f"{key.regime}, {window_of(key)}")),
                name(point.setting.reference or "–"),
                *((f"{point.speedup:.3f}×", interval_of(point)) if point.speedup else ("not measured", "–")),
                f"**{status_text(point)}**" if point.red else name(status_text(point)),
            ]
        )
    more = f"\n\n{len(points) - _MOST_ROWS:,} more series are in `report.html`." if len(points) > _MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more
