"""Build the output of `baseline --json`: the target's record, and a summary of the archive's other records."""

from typing import Any

import msgspec

from forgekernel.archive.records import SCHEMA_VERSION, Baseline
from forgekernel.results import ArchiveEntry

_BRIEF = ("role", "source", "ref_name", "hardware", "shape", "created", "workloads", "ms", "ms_device")


def baseline_json(op: str, shown: list[ArchiveEntry], others: list[ArchiveEntry]) -> dict[str, Any]:
    record: dict[str, Any] = {"schema_version": SCHEMA_VERSION, "op": op}
    if shown:
        record |= msgspec.structs.asdict(shown[0].baseline) | {"path": shown[0].path}
    else:
        record |= {key: None for key in (*Baseline.__struct_fields__, "path") if key not in record}
    brief = [
        {key: getattr(entry.baseline, key) for key in _BRIEF} | {"path": entry.path, "differences": entry.differences}
        for entry in (*shown[1:], *others)
    ]
    return record | {"others": brief}
