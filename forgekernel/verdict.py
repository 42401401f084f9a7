"""Decide how long to sample, and turn intervals into verdicts. These are pure functions of data."""

import statistics
from collections.abc import Sequence
from typing import TypedDict

from msgspec.structs import replace

from forgekernel.ncu import LineResult
from forgekernel.results import Verdict, WorkloadResult
from forgekernel.worker.protocol.gate import Sampling, Thresholds
from forgekernel.worker.stats.intervals import Interval, kept

ERROR_RATE = 0.05
# Host times scatter by several percent from one process to the next.
PIPELINED_ALLOWANCE = 0.08
# For each regime: the numbers of pairs at which sampling may stop, and its seconds for one workload.
REGIMES: dict[str, tuple[tuple[int, ...], float]] = {
    "burst": ((12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 675, 1000), 10.0),
    "sustained": ((4, 6, 9, 14), 30.0),
}
# A GPU's times scatter so little that a burst has one earlier look.
_FIRST_ON_A_GPU = 8
# A gate stops as soon as its verdict is sure. A trend or a ranking needs a narrower interval than that.
PAIRS_FOR_A_NARROW_INTERVAL = 27
# A speed-up that every kernel reaches.
NO_THRESHOLD = 1e-9
# Why an interval is as wide as it is, and the remedy.
CAUSES = {
    "noise": "The times scatter. Measure on a quieter machine, or lower --min-speedup.",
    "allowance": "Two processes can differ by that much, so more samples would not settle it. Lower --min-speedup.",
    "trend": "The ratio kept moving, as when one side warms up or slows down. Look for state that grows with calls.",
    "crowding": "The steps had to wait for a CPU core. Stop what else is running, and measure again.",
    "contention": "Another process was using the GPU. Measure when it is free.",
}
DISTURBANCES = ("trend", "crowding", "contention")
_WORST_FIRST: tuple[Verdict, ...] = ("rejected", "slower", "same", "faster", "inconclusive")


def looks(counts: Sequence[int]) -> list[tuple[int, float]]:
    """Student's t for each sample count at which sampling may stop.

    The error rate is shared among these looks and one more, for a stop when time is up.
    """
    from scipy.special import stdtrit  # slow to import, and only a gate needs it

    tail = ERROR_RATE / 2 / (len(counts) + 1)
    return [(count, float(stdtrit(kept(count) - 1, 1 - tail))) for count in counts]


def sampling(regime: str, device: str = "cuda", least_pairs: int = 0) -> Sampling:
    counts, budget_s = REGIMES[regime]
    if (regime, device) == ("burst", "cuda"):
        counts = _FIRST_ON_A_GPU, *counts
    return Sampling([look for look in looks(counts) if look[0] >= least_pairs], budget_s)


def thresholds(min_speedup: float, device: str, regimes: Sequence[str] = (), least_pairs: int = 0) -> Thresholds:
    sustained = sampling("sustained") if "sustained" in regimes else None
    burst = sampling("burst", device, least_pairs)
    return Thresholds(min_speedup, min_speedup * (1 - PIPELINED_ALLOWANCE), burst, sustained)


def direction(interval: Interval) -> Verdict:
    return "faster" if interval.low > 1 else "slower" if interval.high < 1 else "same"


def span(interval: Interval) -> str:
    return f"{interval.estimate:.3f}× ({interval.low:.3f} to {interval.high:.3f})"


def judge_speed(
    name: str, reference: str, interval: Interval, min_speedup: float, cause: str = "noise"
) -> WorkloadResult:
    """The verdict is the direction of the difference. Whether it passes is a separate question."""
    verdict: Verdict
    passed = interval.low >= min_speedup
    if not interval.settles(min_speedup):
        verdict = "inconclusive"
        claim = f"the speed-up over {reference}, {span(interval)}, may be above or below the required {min_speedup:g}×"
        sentence = f"{name}: {claim}. {CAUSES[cause]}"
    else:
        verdict = direction(interval)
        claim = {
            "faster": f"{interval.estimate:.3f}× as fast as {reference}",
            "slower": f"takes {1 / interval.estimate:.3f}× as long as {reference}",
            "same": f"no different from {reference}",
        }[verdict]
        outcome = "reaches" if passed else "falls short of"
        sentence = f"{name}: {claim}; the speed-up, {span(interval)}, {outcome} the required {min_speedup:g}×."
        if cause in DISTURBANCES:
            sentence += f" The interval is widened. {CAUSES[cause]}"
    return WorkloadResult(
        name=name,
        passed=passed,
        verdict=verdict,
        sentence=sentence,
        speedup=interval.estimate,
        speedup_low=interval.low,
        speedup_high=interval.high,
        reference=reference,
    )


def _overrule(result: WorkloadResult, verdict: Verdict, sentence: str) -> WorkloadResult:
    """Add a further reason not to pass. Doubt never softens a sure failure."""
    failed_already = not result.passed and result.verdict != "inconclusive"
    return replace(
        result,
        passed=False,
        verdict=result.verdict if failed_already else verdict,
        sentence=f"{result.sentence} {sentence}",
    )


def with_whole_step(
    result: WorkloadResult, interval: Interval, threshold: float, cause: str = "noise"
) -> WorkloadResult:
    """Where the host is the limit, less GPU time counts only if the pipelined step keeps up."""
    result = replace(result, pipelined_speedup=interval.estimate)
    if interval.low >= threshold:
        return result
    claim = f"But the host is the limit, and the speed-up with host time counted, {span(interval)},"
    if interval.high < threshold:
        remedy = "Launch fewer kernels, or do less work in Python."
        return _overrule(result, "rejected", f"{claim} is under the {threshold:.3g}× allowed for that. {remedy}")
    doubt = f"{claim} may be above or below the {threshold:.3g}× allowed for that."
    return _overrule(result, "inconclusive", f"{doubt} {CAUSES[cause]}")


def with_ncu_lines(result: WorkloadResult, lines: list[LineResult]) -> WorkloadResult:
    result = replace(result, ncu=lines)
    for line in lines:
        if line.status != "passed":
            result = _overrule(result, "rejected" if line.status == "failed" else "inconclusive", line.sentence)
    return result


class Overall(TypedDict):
    """The fields at the top of a gate's `Result`."""

    passed: bool
    verdict: Verdict
    reasons: list[str]
    speedup: float
    speedup_low: float
    speedup_high: float


def overall(workloads: Sequence[WorkloadResult]) -> Overall:
    """The worst workload gives the verdict, so a mean never hides a loss."""
    deciding = [workload for workload in workloads if not workload.passed] or workloads
    speedup, low, high = (
        statistics.geometric_mean(getattr(workload, key) for workload in workloads)
        for key in ("speedup", "speedup_low", "speedup_high")
    )
    return Overall(
        passed=all(workload.passed for workload in workloads),
        verdict=next(verdict for verdict in _WORST_FIRST if any(each.verdict == verdict for each in deciding)),
        reasons=[workload.sentence for workload in sorted(workloads, key=lambda workload: workload.passed)],
        speedup=speedup,
        speedup_low=low,
        speedup_high=high,
    )
