"""Present a side's scenarios in its result, and write the scripts that reproduce their failures."""

import re
import shlex
from collections.abc import Sequence

from forgekernel.errors import UsageError
from forgekernel.results import ScenarioResult
from forgekernel.util.atomic_write import write_file
from forgekernel.worker.protocol.scenarios import ScenarioReport, is_waived
from forgekernel.workspace import Workspace


def scenario_results(workspace: Workspace, folder: str, reports: Sequence[ScenarioReport]) -> list[ScenarioResult]:
    """`folder` is a name for the scripts of this side alone."""
    return [
        ScenarioResult(each.name, each.outcome, each.sentence, each.error_map or None, _keep(workspace, folder, each))
        for each in reports
    ]


def _keep(workspace: Workspace, folder: str, report: ScenarioReport) -> str | None:
    """A script that cannot be written does not cost the verdict."""
    if not report.script:
        return None
    try:
        file = workspace.state_folder("reproduce", folder) / (re.sub(r"\W", "_", report.name) + ".py")
        write_file(file, report.script.encode())
    except UsageError:
        return None
    return str(file)


def advice(scenarios: Sequence[ScenarioResult]) -> list[str]:
    """How to reproduce the first wrong scenario, and how to accept them all."""
    wrong = [each for each in scenarios if each.outcome == "wrong"]
    lines = [f"To reproduce it: python {shlex.quote(each.script)}" for each in wrong[:1] if each.script]
    if wrong:
        flags = " ".join(f"--waive {shlex.quote(each.name)}" for each in wrong)
        lines.append(f"If your training never calls it so, accept it with: {flags}")
    return lines


def options_notes(scenarios: Sequence[ScenarioResult]) -> list[str]:
    """A pass says nothing of an option that the kernel has declined, so its outcome is always shown."""
    tried = [each for each in scenarios if each.name.startswith("options/") and each.name != "options/together"]
    outcomes = ", ".join(f"{each.name.removeprefix('options/')} ({each.outcome})" for each in tried)
    rest = "" if all(each.outcome == "right" for each in tried) else " The verdict covers only those that are right."
    return [f"It names these options: {outcomes}.{rest}"] if tried else []


def unused_waivers(patterns: Sequence[str], scenarios: Sequence[ScenarioResult]) -> list[str]:
    return [
        f"The waiver {pattern!r} names none of the scenarios that ran."
        for pattern in patterns
        if scenarios and not any(is_waived(each.name, [pattern]) for each in scenarios)
    ]
