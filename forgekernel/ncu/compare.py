"""Say in plain sentences how a candidate's signature differs from the reference's.

Each finding carries a rough share of the step that it could explain. The shares only order the sentences.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forgekernel.ncu.metrics import STALLS
from forgekernel.ncu.names import readable_name
from forgekernel.ncu.records import Kernel, Signature
from forgekernel.ncu.step import QUANTITIES, Quantity, count_text, time_text, total

_TIME_NOISE = 0.02
_COUNTER_NOISE = 0.10
_LEAST_POINTS = 5.0
_LEAST_STALL = 0.5
# Below this many events for each ns of the step, spills and conflicts cost too little to rank high.
_EVENTS_PER_NS = 10.0
# Roughly the gap that a further launch adds to a step.
_LAUNCH_NS = 2_000

Kernels = Sequence[Kernel]


class _Finding(NamedTuple):
    weight: float
    sentence: str


def differences(candidate: Signature, reference: Signature, most: int = 5) -> list[str]:
    """Up to `most` sentences, the most important first; none if nothing measured differs beyond noise."""
    ours, theirs = candidate.kernels, reference.kernels
    is_mixed = candidate.source != reference.source
    if is_mixed:
        # CUPTI lists copies and fills, and ncu does not.
        ours, theirs = (
            [kernel for kernel in side if not kernel.name.startswith(("Memcpy", "Memset"))] for side in (ours, theirs)
        )
    if not ours or not theirs:
        side = "reference" if ours else "candidate"
        return [f"The two cannot be compared: the {side} runs no kernel, and ncu lists no copies or fills."][:most]
    step_ns = max(sum(kernel.time_ns or 0 for kernel in side) for side in (ours, theirs)) or 1
    findings = [
        *_launches(ours, theirs, step_ns),
        *_kernel_times(ours, theirs, step_ns),
        *_traffic(ours, theirs),
        *_events(ours, theirs, step_ns),
        *_utilisation(ours, theirs),
        *_stalls(ours, theirs),
        *_resources(ours, theirs, step_ns),
    ]
    findings.sort(key=lambda finding: -finding.weight)
    return [*_total_time(ours, theirs, is_mixed), *(finding.sentence for finding in findings)][:most]


def _gap(ours: float, theirs: float) -> float:
    return abs(ours - theirs) / (max(ours, theirs) or 1)


def _both(quantity: Quantity, ours: Kernels, theirs: Kernels) -> tuple[float, float] | None:
    mine, other = quantity.of(ours), quantity.of(theirs)
    return None if mine is None or other is None else (mine, other)


def _against(quantity: Quantity, mine: float, other: float) -> str:
    ratio = f" ({mine / other:,.2f}×)" if other and mine / other >= 0.01 and quantity.combine == "sum" else ""
    return f"{quantity.text(mine)} against the reference's {quantity.text(other)}{ratio}"


def _total_time(ours: Kernels, theirs: Kernels, is_mixed: bool) -> Iterator[str]:
    time = QUANTITIES["time_ns"]
    pair = _both(time, ours, theirs)
    if pair is None:
        yield "Total kernel times cannot be compared, because a kernel has no duration."
    elif is_mixed:
        yield (
            f"The candidate's kernels take {_against(time, *pair)}, but only roughly: "
            "one side was timed by ncu and the other by CUPTI, which gives no counters to compare."
        )
    elif _gap(*pair) >= _TIME_NOISE:
        yield f"The candidate's kernels take {_against(time, *pair)}."


def _launches(ours: Kernels, theirs: Kernels, step_ns: float) -> Iterator[_Finding]:
    mine, other = (sum(kernel.launches for kernel in side) for side in (ours, theirs))
    if mine != other:
        weight = min(abs(mine - other) * _LAUNCH_NS / step_ns, _gap(mine, other))
        noun = "launch" if mine == 1 else "launches"
        yield _Finding(weight, f"The candidate makes {mine:,} {noun} against the reference's {other:,}.")


def _by_name(kernels: Kernels) -> dict[str, list[Kernel]]:
    """Grouped by short name, because ncu and CUPTI spell the same kernel differently."""
    groups: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        groups.setdefault(readable_name(kernel.name), []).append(kernel)
    return groups


def _kernel_times(ours: Kernels, theirs: Kernels, step_ns: float) -> Iterator[_Finding]:
    time = QUANTITIES["time_ns"]
    mine, other = _by_name(ours), _by_name(theirs)
    for name in mine:
        pair = _both(time, mine[name], other.get(name, []))
        if pair and len(mine) + len(other) > 2 and (share := abs(pair[0] - pair[1]) / step_ns) >= _TIME_NOISE:
            yield _Finding(share, f"{name} takes {_against(time, *pair)}.")

    only_mine = {name: group for name, group in mine.items() if name not in other}
    only_other = {name: group for name, group in other.items() if name not in mine}
    clauses = [
        f"only the {side} runs {_listed(groups)}"
        for side, groups in (("candidate", only_mine), ("reference", only_other))
        if groups
    ]
    if clauses:
        mine_ns, other_ns = (sum(time.of(group) or 0 for group in side.values()) for side in (only_mine, only_other))
        # Two implementations always have different kernels; the counters say more about why one is slower.
        weight = abs(mine_ns - other_ns) / step_ns * (0.25 if len(clauses) == 2 else 1)
        sentence = "; ".join(clauses)
        yield _Finding(weight, f"{sentence[0].upper()}{sentence[1:]}.")


def _listed(groups: dict[str, list[Kernel]]) -> str:
    times = {name: total(kernel.time_ns for kernel in group) for name, group in groups.items()}
    first, *rest = sorted(times, key=lambda name: -(times[name] or 0))

    def timed(text: str, time_ns: float | None) -> str:
        return text if time_ns is None else f"{text} ({time_text(time_ns)})"

    if not rest:
        return timed(first, times[first])
    others = rest[0] if len(rest) == 1 else f"{len(rest)} more kernels"
    return f"{timed(first, times[first])} and {timed(others, total(times[name] for name in rest))}"


def _most_in(quantity: Quantity, kernels: Kernels) -> str:
    return readable_name(max(kernels, key=lambda kernel: quantity.of_kernel(kernel) or 0).name)


def _traffic(ours: Kernels, theirs: Kernels) -> Iterator[_Finding]:
    traffic = QUANTITIES["dram_bytes"]
    if (pair := _both(traffic, ours, theirs)) and _gap(*pair) >= _COUNTER_NOISE:
        # A difference in traffic matters only as far as either side is limited by DRAM bandwidth.
        busiest_pct = max(QUANTITIES["dram_pct"].of(side) or 50 for side in (ours, theirs))
        where = f", most in {_most_in(traffic, ours)}" if pair[0] > pair[1] else ""
        sentence = f"The candidate's DRAM traffic is {_against(traffic, *pair)}{where}."
        yield _Finding(_gap(*pair) * min(busiest_pct / 75, 1), sentence)


def _events(ours: Kernels, theirs: Kernels, step_ns: float) -> Iterator[_Finding]:
    for metric, subject, least_weight in (
        ("spill_sectors", "local-memory traffic (register spills), in sectors,", 0.2),
        ("bank_conflicts", "count of shared-memory bank conflicts", 0.0),
    ):
        quantity = QUANTITIES[metric]
        if (pair := _both(quantity, ours, theirs)) and _gap(*pair) >= 2 * _COUNTER_NOISE:
            weight = min(abs(pair[0] - pair[1]) / step_ns / _EVENTS_PER_NS, _gap(*pair))
            where = ""
            if pair[0] > pair[1]:
                weight, where = max(weight, least_weight), f", most in {_most_in(quantity, ours)}"
            yield _Finding(weight, f"The candidate's {subject} is {_against(quantity, *pair)}{where}.")


def _utilisation(ours: Kernels, theirs: Kernels) -> Iterator[_Finding]:
    # Well-tuned kernels often run at low occupancy, so a gap there says less.
    for metric, importance in (("tensor_pct", 1.0), ("dram_pct", 0.6), ("occupancy_pct", 0.4)):
        quantity = QUANTITIES[metric]
        if (pair := _both(quantity, ours, theirs)) and (points := abs(pair[0] - pair[1])) >= _LEAST_POINTS:
            yield _Finding(
                importance * points / 100, f"The candidate's {quantity.label} is {_against(quantity, *pair)}."
            )


def _stalls(ours: Kernels, theirs: Kernels) -> Iterator[_Finding]:
    """The one stall reason that differs most."""
    pairs = {
        cause: pair for reason, cause in STALLS.items() if (pair := _both(QUANTITIES[f"stall_{reason}"], ours, theirs))
    }
    if not pairs:
        return
    cause, (mine, other) = max(pairs.items(), key=lambda item: abs(item[1][0] - item[1][1]))
    if abs(mine - other) >= _LEAST_STALL and _gap(mine, other) >= 2 * _COUNTER_NOISE:
        yield _Finding(
            0.4 * abs(mine - other) / sum(max(pair) for pair in pairs.values()),
            f"The candidate's warps wait {'longer' if mine > other else 'less'} on {cause}: "
            f"{count_text(mine)} cycles an instruction against the reference's {count_text(other)}.",
        )


def _resources(ours: Kernels, theirs: Kernels, step_ns: float) -> Iterator[_Finding]:
    """Registers and shared memory of each side's heaviest kernel."""
    mine, other = ours[0], theirs[0]
    if mine.time_ns is None or other.time_ns is None:
        return
    for metric in ("regs_per_thread", "smem_bytes"):
        quantity = QUANTITIES[metric]
        if (pair := _both(quantity, [mine], [other])) and _gap(*pair) >= _COUNTER_NOISE:
            yield _Finding(
                0.15 * _gap(*pair) * mine.time_ns / step_ns,
                f"The candidate's heaviest kernel, {readable_name(mine.name)}, uses {quantity.text(pair[0])} "
                f"{'of ' if metric == 'smem_bytes' else ''}{quantity.label}; "
                f"the reference's, {readable_name(other.name)}, uses {quantity.text(pair[1])}.",
            )
