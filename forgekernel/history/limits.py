"""Define the thresholds of the history analysis. Sizes are natural logarithms of ratios, so 0.01 is about 1%."""

import math
from typing import NamedTuple

from forgekernel.anchors import HOST_FREE
from forgekernel.history.records import SeriesKey


class Limits(NamedTuple):
    # The smallest change in a speed-up that is reported, and the smallest noise assumed for one job's speed-up.
    change: float
    noise: float
    # The same two limits for an absolute time, which also varies with the machine that runs the job.
    time_change: float
    time_noise: float


_BURST = Limits(0.015, 0.0, 0.03, 0.005)
# These are wider because each GPU settles at a different clock speed under its power cap.
_SUSTAINED = Limits(0.025, 0.0, 0.05, 0.01)
_HOST = Limits(0.10, 0.02, 0.25, 0.04)

# A change in a reference or in an absolute time must exceed this many standard errors to count.
SURE = 3.0
# A level is the median of a run of nights. This maps the run's length to the standard errors allowed for the level
# being fast by chance, which is likelier in a short run.
LEVEL_ALLOWANCES = {2: 5.0, 3: 5.0, 5: 2.2, 7: 1.2, 21: 0.5}
# A level from at most this many nights counts only at the start of a series, or where an edit explains it.
FEW_NIGHTS = 3
# A single night may be fast by chance, and would then set the level permanently. Each pair below is an allowance for
# that: a number of standard errors, and a minimum as a multiple of the smallest reported change.
FIRST_NIGHT_THEN_AN_EDIT = 4.0, 0.0
FIRST_NIGHT_THEN_NO_EDIT = 8.0, 1.3
ANY_OTHER_NIGHT = 20.0, 5.0
# If two jobs each show a slowdown of this many standard errors, no third job is needed.
DECISIVE = 8.0
MOST_JOBS = 3
_FALSE_REDS_A_YEAR = 1.0
_LEAST_GRID = 100


def limits_of(key: SeriesKey) -> Limits:
    if key.window not in ("busy", "graph", *HOST_FREE):
        return _HOST
    return _SUSTAINED if key.regime == "sustained" else _BURST


def critical(grid: int) -> float:
    """Return the standard errors by which each of three jobs must be slower. `grid` series share the false alarms.

    Jobs are taken to scatter as Student's t with four degrees of freedom, whose quantile has a closed form.
    """
    tail = (_FALSE_REDS_A_YEAR / 365 / max(grid, _LEAST_GRID)) ** (1 / MOST_JOBS)
    root = math.sqrt(4 * tail * (1 - tail))
    return 2 * math.sqrt(math.cos(math.acos(root) / 3) / root - 1)
