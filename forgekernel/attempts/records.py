"""Define the stored form of a `watch` attempt, and choose the best attempt."""

from collections.abc import Mapping, Sequence

import msgspec

from forgekernel.errors import NoMeasurementError
from forgekernel.results import Result

ATTEMPT_VERSION = 1

# Each file's bytes, by its path from the candidate's folder.
Sources = Mapping[str, bytes]


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """The results for one save of the candidate.

    `first` is the quick check, or None if a newer save interrupted it. `confirmation` is the full gate, run in a new
    process.
    """

    schema_version: int = ATTEMPT_VERSION
    number: int
    created: str
    source_hash: str
    # The path, relative to the workspace, of the stored copy of the candidate. Its local imports are stored with it.
    source: str
    first: Result | None
    confirmation: Result | None = None
    # The time from the save to the first verdict, minus `compile_s`. None for the file as it was when the watch began.
    wait_s: float | None = None
    # The time to import the candidate and run its first step on each shape.
    compile_s: float = 0.0

    @property
    def result(self) -> Result | None:
        return self.confirmation or self.first


class Watch(msgspec.Struct, frozen=True, kw_only=True):
    """The state of a watch so far. `best` is the number of the best attempt."""

    schema_version: int = 1
    op: str
    candidate: str
    hardware: str
    workloads: list[str]
    folder: str
    attempts: list[Attempt] = []
    best: int | None = None
    notes: list[str] = []

    @property
    def best_attempt(self) -> Attempt | None:
        return None if self.best is None else self.attempts[self.best - 1]

    @property
    def exit_code(self) -> int:
        """The exit code that `gate` would give for the last attempt that has a verdict."""
        codes = (each.result.exit_code for each in reversed(self.attempts) if each.result)
        return next(codes, NoMeasurementError.exit_code)


def _rank(result: Result | None, speedup: str = "speedup") -> tuple[bool, float] | None:
    """Return a sort key, or None if the result cannot be the best.

    Passing ranks above the mean speed-up, because a mean can hide a workload that is too slow.
    """
    if result is None or result.speedup is None or result.verdict == "rejected":
        return None
    return result.passed, getattr(result, speedup)


def _beats(rank: tuple[bool, float] | None, best: Attempt | None) -> bool:
    held = _rank(best.confirmation) if best else None
    return rank is not None and (held is None or rank > held)


def is_new_best(attempt: Attempt, best: Attempt | None) -> bool:
    """Decide by the confirmation alone, because the first measurement was selected for being high.

    The low end of the interval must beat the best so far, so that noise does not count as a gain.
    """
    return _beats(_rank(attempt.confirmation, "speedup_low"), best)


def next_to_confirm(attempts: Sequence[Attempt], best: Attempt | None) -> Attempt | None:
    """Choose the newest attempt if it may pass, or else the most promising of those that may be a new best."""
    waiting = [each for each in attempts if each.first and not each.confirmation]
    for each in waiting[-1:]:
        if each is attempts[-1] and each.first and (each.first.passed or each.first.verdict == "inconclusive"):
            return each
    hopeful = [each for each in waiting if _beats(_rank(each.first, "speedup_low"), best)]
    return max(hopeful, key=lambda each: _rank(each.first) or (False, 0.0), default=None)
