"""What a run keeps."""

from collections.abc import Sequence

import msgspec


class Plant(msgspec.Struct, frozen=True):
    cycles: int
    # Its time alone, over the step's.
    share: float


class KernelSum(msgspec.Struct, frozen=True):
    ms: float
    launches: int


class Spin(msgspec.Struct, frozen=True):
    """A kernel that spins for a number of cycles. It touches no memory, so only the timers can differ on it."""

    forge_ms: float
    ncu_ms: float


class Trial(msgspec.Struct, frozen=True):
    timer: str
    step: str
    # `timed`: against itself for a fixed time. `gate`: against itself at the default threshold. `strict` and `planted`:
    # against itself and against the slowed step, at the strict threshold. `whole`: a `gate` that goes on to compare
    # whole steps where the host is the limit.
    kind: str
    reference_ms: float
    speedup: float
    sampling_s: float
    # passed, failed or inconclusive.
    outcome: str
    interval: tuple[float, float] | None = None
    # What kept forge's interval from being narrower, and the time that it then spent on whole steps.
    limit: str | None = None
    pipelined_s: float = 0.0


class Run(msgspec.Struct):
    hardware: str
    ncu_ms: dict[str, float] = {}
    # With `--cache-control none`, where ncu leaves the caches alone between the kernels of a step.
    unflushed: dict[str, KernelSum] = {}
    spins: list[Spin] = []
    plants: dict[str, Plant] = {}
    trials: list[Trial] = []
    seconds: float = 0.0

    @property
    def timers(self) -> list[str]:
        return sorted(dict.fromkeys(trial.timer for trial in self.trials), key=lambda timer: timer != "forge")

    def select(self, timer: str, step: str | None, *kinds: str) -> list[Trial]:
        return [
            each for each in self.trials if each.timer == timer and step in (None, each.step) and each.kind in kinds
        ]


def worst_error(trials: Sequence[Trial]) -> float:
    """Of steps against themselves."""
    return max(abs(trial.speedup - 1) for trial in trials)
