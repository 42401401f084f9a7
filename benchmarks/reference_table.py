"""Print the Markdown table of every reference's time and memory, from the baselines that ship with the cards."""

from forgekernel.archive.records import Reading
from forgekernel.archive.store import read_record
from forgekernel.workspace import BUNDLED


def cell(reading: Reading) -> str:
    return f"`{reading.reference}` {reading.anchor_ms:#.4g} ({(reading.peak_memory_bytes or 0) / 1e6:,.0f})"


def table() -> str:
    lines = ["| operator | workload | target | the others, fastest first |", "|---|---|---|---|"]
    for baseline in map(read_record, sorted(BUNDLED.glob("*/baselines/*.json"))):
        name = f"`{baseline.op}`" if "H100" in str(baseline.hardware) else f"`{baseline.op}` ({baseline.hardware})"
        for place, workload in enumerate(baseline.workloads):
            timed = (workload, baseline.phase)
            exact = [each for each in baseline.readings if (each.workload, each.phase) == timed]
            target, *others = map(cell, sorted(exact, key=lambda each: each.anchor_ms))
            approximate = (each.reading for each in baseline.approximate)
            others += [f"approximate: {cell(each)}" for each in approximate if (each.workload, each.phase) == timed]
            lines.append(f"| {'' if place else name} | `{workload}` | {target} | {', '.join(others)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
