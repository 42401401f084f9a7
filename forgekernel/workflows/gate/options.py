"""Time the options that a kernel has got right in its scenarios, and add that to its result."""

from collections.abc import Sequence

from msgspec.structs import replace

from forgekernel import verdict
from forgekernel.cards import Card, Workload, ad_hoc
from forgekernel.results import Result, ScenarioResult
from forgekernel.worker.protocol.scenarios import OUTCOMES_WORST_FIRST


def workloads_to_time(card: Card, selected: Sequence[Workload], result: Result) -> list[Workload]:
    """Each such option varies the first workload that it fits. One that the user has varied is left as it is."""
    if result.verdict in ("incorrect", "rejected", "error"):
        return []
    right = {each.name for each in result.scenarios if each.outcome == "right"}
    plain = [each for each in selected if each.name in card.workloads and not card.sets_options(each)]
    found = []
    for name, table in card.file.options.items():
        first = next((each for each in plain if table.fits(each)), None)
        if first and f"options/{name}" in right:
            found.append(card.workload(ad_hoc.name_with(first.name, name, table.value_on(first.device))))
    return [each for each in found if each not in selected]


def _worse_of_each(scenarios: Sequence[ScenarioResult]) -> list[ScenarioResult]:
    worst: dict[str, ScenarioResult] = {}
    for each in scenarios:
        pair = worst.get(each.name, each), each
        worst[each.name] = min(pair, key=lambda one: OUTCOMES_WORST_FIRST.index(one.outcome))
    return list(worst.values())


def combined(plain: Result, of_options: Result) -> Result:
    """One result for the two jobs. The first found the kernel correct."""
    whole = replace(
        of_options,
        workloads=plain.workloads + of_options.workloads,
        notes=list(dict.fromkeys(plain.notes + of_options.notes)),
        checks=plain.checks + of_options.checks,
        scenarios=_worse_of_each(plain.scenarios + of_options.scenarios),
        contended=plain.contended or of_options.contended,
    )
    if of_options.speedup is not None:
        return replace(whole, **verdict.overall(whole.workloads))
    return replace(whole, reasons=plain.reasons + of_options.reasons) if of_options.passed else whole
