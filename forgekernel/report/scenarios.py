"""Show a kernel's scenarios in the terminal: how many were right, and every one that was not."""

import collections
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console

from forgekernel.report.terminal import say
from forgekernel.results import ScenarioResult

_LABELS = {"declined": ("not supported", "dim"), "skipped": ("skipped", "dim"), "waived": ("waived", "yellow")}


def exceptions(scenarios: Sequence[ScenarioResult]) -> Iterator[tuple[str, str]]:
    """A line and its style for the scenarios that pass without being right, grouped by their reason."""
    for outcome, (label, style) in _LABELS.items():
        by_sentence: dict[str, list[str]] = {}
        for each in (each for each in scenarios if each.outcome == outcome):
            by_sentence.setdefault(each.sentence, []).append(each.name)
        for sentence, names in by_sentence.items():
            yield f"{label}: {', '.join(names)}. {sentence}", style


def print_scenarios(out: Console, scenarios: Sequence[ScenarioResult]) -> None:
    if not scenarios:
        return
    counts = collections.Counter(each.outcome for each in scenarios)
    say(out, f"Scenarios: {', '.join(f'{count} {outcome}' for outcome, count in counts.most_common())}.")
    for line, style in exceptions(scenarios):
        say(out, f"  {line}", style)
    # The first wrong one is the one that the verdict's reasons describe.
    first = next((each for each in scenarios if each.outcome == "wrong"), None)
    if first and first.error_map:
        title, _, drawing = first.error_map.partition("\n")
        say(out, f"Errors of {title} in {first.name} (last axis across; # mostly wrong, + partly wrong):")
        say(out, textwrap.indent(drawing, "  "), "red")
