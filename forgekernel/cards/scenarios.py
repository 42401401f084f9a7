"""Read and validate what a card says about scenarios: its ranges, its own scenarios, and the file of their edits."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.worker.protocol.cards import Workload
from forgekernel.worker.protocol.scenarios import CardScenario, Range

EDITS_FILE = "scenarios.py"


def inferred_ranges(checks: Iterable[Mapping[str, object]]) -> dict[str, Range]:
    """For a card that declares none. A parameter that one of its checks sets to an odd size may have any size."""
    sizes = [(name, size) for params in checks for name, size in params.items() if type(size) is int]
    return {name: Range(max=max(size, 257), small=max(size, 128)) for name, size in sizes if size % 2 and size > 16}


def validate(
    card_file: Path, ranges: Mapping[str, Range], scenarios: Mapping[str, CardScenario], workloads: Iterable[Workload]
) -> None:
    params = {name: value for workload in workloads for name, value in workload.params.items()}
    named = {f"ranges.{name}": [name, *each.when_long] for name, each in ranges.items()}
    for table, names in (named | {f"scenarios.{name}": [*each.params] for name, each in scenarios.items()}).items():
        for name in (each for each in names if each not in params):
            hint = config_files.suggestion(name, params)
            raise UsageError(f"{card_file}: `{table}` names {name!r}, which no workload has. {hint}")
    for name, each in ranges.items():
        value = params[name]
        if not all(type(size) is int for size in (value if isinstance(value, list) else [value])):
            raise UsageError(f"{card_file}: `ranges.{name}` is for whole numbers, but {name} is {value!r}. Remove it.")
        if not (0 <= each.min <= each.max and 1 <= each.multiple_of <= each.max and each.small >= 1):
            raise UsageError(
                f"{card_file}: `ranges.{name}` needs 0 <= min <= max, and `multiple_of` and `small` of 1 or more."
            )
    if any(each.edit for each in scenarios.values()) and not card_file.with_name(EDITS_FILE).is_file():
        raise UsageError(
            f"{card_file}: a scenario has an `edit`, but there is no {EDITS_FILE} beside it. Add the file."
        )
