"""Compare a side with its target: the two take turns until the interval of the speed-up settles the question."""

import statistics
import time

from ..protocol.gate import ArchivedTimes, Sampling, Thresholds
from ..protocol.measurements import PairedTiming, SpeedComparison, Windows
from ..protocol.runtime import Block
from ..stats.stopping import Comparison, Estimate, Pair
from ..windows import HOST_BOUND
from . import sustained
from .audit import Auditor
from .session import RunningSide, Session
from .turns import Turn, take_turns

# A GPU that idles for this share of a pipelined step is waiting for the host, whatever the enqueue time says.
_IDLE = 0.25


def compare_steps(
    session: Session,
    side: RunningSide,
    target: RunningSide | ArchivedTimes,
    windows: Windows,
    phase: str,
    thresholds: Thresholds,
    *,
    audit: bool,
) -> SpeedComparison:
    """Compare in the verdict's window, and as whole steps too if `windows` show the host to be the limit."""
    running = [side]
    if isinstance(target, RunningSide):
        running.append(target)
        target.warm_up(phase)
    side.runner().release()

    def compare(window: str, threshold: float, sampling: Sampling, delay_ms: float = 0.0) -> PairedTiming:
        """`delay_ms` is what an earlier comparison saw of another process on the GPU."""
        archived, spread = None, 0.0
        if isinstance(target, ArchivedTimes):
            archived, spread = target.windows[window], target.spreads[window]
        comparison = Comparison(window, threshold, sampling.looks, sampling.budget_s, spread)
        auditor, turns = Auditor(session, side, window, phase), []
        for turn in take_turns(session, running, window, phase, windows.call):
            turns.append(turn)
            near_deadline = session.limits.deadline - time.monotonic() < 5 + 3 * turn.seconds
            estimate = comparison.add(pair_of(turn, archived, delay_ms), turn.seconds, last=near_deadline)
            if audit:
                auditor.consider(turn.seeds, turn.blocks[0].times_ms, surely=estimate is not None)
            if estimate:
                break
        assert estimate is not None
        return _timing(session, window, estimate, turns, comparison.spent_s)

    anchor, whole_step, under_load = compare(session.anchor, thresholds.min_speedup, thresholds.sampling), None, None
    may_pass = anchor.interval.high >= thresholds.min_speedup or thresholds.sustained_sampling
    if may_pass and _host_is_the_limit(windows):
        whole_step = compare("pipelined", thresholds.min_pipelined_speedup, thresholds.sampling, anchor.delay_ms)
    if thresholds.sustained_sampling:
        under_load = compare("sustained", thresholds.min_speedup, thresholds.sustained_sampling, anchor.delay_ms)
    return SpeedComparison(anchor, whole_step, under_load)


def _host_is_the_limit(windows: Windows) -> bool:
    if windows.busy is None or windows.pipelined is None or windows.host is None:
        return False
    return windows.host >= HOST_BOUND * windows.pipelined or windows.busy < (1 - _IDLE) * windows.pipelined


def pair_of(turn: Turn, archived_ms: float | None = None, delay_ms: float = 0.0) -> Pair:
    """The turn's first block is the side's. The second is its target's, unless an archived time takes its place."""
    own, other = turn.blocks[0], Block([archived_ms]) if archived_ms else turn.blocks[1]
    # The mean is taken so that work which moves from one step of a block to another is still counted.
    other_ms, own_ms = statistics.fmean(other.times_ms), statistics.fmean(own.times_ms)
    delay_ms = max(delay_ms, own.delay_ms, other.delay_ms)
    return Pair(other_ms, own_ms, other.wait_ms, own.wait_ms, delay_ms, turn.placement)


def _timing(session: Session, window: str, estimate: Estimate, turns: list[Turn], spent_s: float) -> PairedTiming:
    if estimate.delay_ms:
        session.foreign_processes = max(1, session.foreign_processes)
    loads = {}
    if window == "sustained":
        for place, name in enumerate(("candidate", "reference")[: len(turns[0].blocks)]):
            loads[name] = sustained.summary([(turn.blocks[place], turn.clocks[place]) for turn in turns])
    return PairedTiming(
        interval=estimate.interval,
        limit=estimate.limit,
        reference_ms=estimate.reference_ms,
        candidate_ms=estimate.candidate_ms,
        delay_ms=estimate.delay_ms,
        window="busy" if loads else window,
        pairs=len(turns),
        sampling_s=spent_s,
        clocks=loads["candidate"].clocks if loads else session.monitor.drain(),
        sides=loads,
    )
