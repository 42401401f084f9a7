"""Send timed steps to the checker. The coordinator picks them after they have run, so a kernel cannot tell which."""

import math
import random

from .checking import WRONG_WHEN_TIMED
from .session import RunningSide, Session

# A step this much quicker than any that was verified may have skipped work. CPU times scatter more.
_SUSPICIOUS = {"busy": 0.9, "call": 0.8}
_dice = random.SystemRandom()


class Auditor:
    def __init__(self, session: Session, side: RunningSide, window: str, phase: str) -> None:
        self._session, self._side, self._window, self._phase = session, side, window, phase
        self._quickest_verified_ms = math.inf
        self._blocks = 0

    def consider(self, seeds: list[int], times_ms: list[float], *, surely: bool = False) -> None:
        """After each block: verify its quickest step if that is suspicious, and else sometimes any."""
        self._blocks += 1
        if self._window in ("pipelined", "sustained"):
            # Only the last step is held, and the checker's work would disturb the host times of the next block.
            if surely:
                self._verify(0, seeds[-1])
            return
        index = times_ms.index(min(times_ms))
        if times_ms[index] >= _SUSPICIOUS[self._window] * self._quickest_verified_ms:
            if not (surely or _dice.random() < 1 / (self._blocks + 2)):
                return
            index = _dice.randrange(len(seeds))
        self._verify(index, seeds[index])
        self._session.check_floor(times_ms[index], self._phase)
        self._quickest_verified_ms = min(self._quickest_verified_ms, times_ms[index])

    def _verify(self, index: int, seed: int) -> None:
        self._session.verify(self._side, index, seed, self._phase, if_wrong=WRONG_WHEN_TIMED)
