"""Define what `capture` and `step` return. `--json` prints these records as they are."""

import msgspec

from forgekernel.results import Result
from forgekernel.worker.protocol.training import TensorFacts

# One call is timed only a few times, so a saving of less than this share of a site's time may be chance.
_NOISE = 0.05


class SiteWorkload(msgspec.Struct, frozen=True, kw_only=True):
    """The calls of a site that have the same shapes and settings."""

    # Those of the card's workload, if a card matches.
    name: str | None
    params: dict[str, object] | None
    calls: int
    ms: float
    inputs: dict[str, TensorFacts]
    upstream: dict[str, TensorFacts]


class LibrarySaving(msgspec.Struct, frozen=True):
    name: str
    # In the whole step. It is negative for a slower library, and None for one that did not run, for `reason`.
    saves_ms: float | None
    reason: str | None = None


class CapturedSite(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    ms: float
    share: float
    forward_ms: float
    backward_ms: float
    calls: int
    op: str | None
    workloads: list[SiteWorkload]
    # The largest saving first.
    libraries: list[LibrarySaving]
    # The time of all its calls at the GPU's peak rates.
    roofline_ms: float | None
    # For a large site that matches no card: the text of a file for `forge new --from`, or why there is none.
    problem: str | None = None
    no_problem: str | None = None

    @property
    def best(self) -> LibrarySaving | None:
        return next((each for each in self.libraries if (each.saves_ms or 0) > _NOISE * self.ms), None)


class Capture(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    command: list[str]
    hardware: str
    device: str
    ranks: int
    step_ms: float
    sites: list[CapturedSite]
    # The card files that have gained workloads.
    overlays: list[str]
    notes: list[str]

    @property
    def recommended(self) -> dict[str, LibrarySaving]:
        """By card. `step --use` puts one library at all of a card's sites, so it must run and gain on them together."""
        found = {}
        for op in dict.fromkeys(each.op for each in self.sites if each.op):
            sites = [each for each in self.sites if each.op == op]
            savings = [{one.name: one.saves_ms for one in each.libraries if one.saves_ms is not None} for each in sites]
            everywhere = (name for name in savings[0] if all(name in each for each in savings))
            totals = {name: sum(each[name] for each in savings) for name in everywhere}
            name = max(totals, key=totals.__getitem__, default=None)
            if name and totals[name] > _NOISE * sum(each.ms for each in sites):
                found[op] = LibrarySaving(name, totals[name])
        return found


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float


class Measure(msgspec.Struct, frozen=True):
    """Without the replacements, with them, and the first over the second."""

    before: Estimate
    after: Estimate
    ratio: Estimate


class StepResult(Result, frozen=True, kw_only=True):
    """The outcome of `step`. Its speed-up is by wall time."""

    # Of `wall_ms`, `gpu_ms`, `tokens_per_s` and `peak_memory_bytes`, those that are known.
    measures: dict[str, Measure] = msgspec.field(default_factory=dict)
    # Whether the GPU is idle for much of the step with the replacements. None on a CPU.
    host_bound: bool | None = None
    # The number of calls that were checked, by site.
    checked: dict[str, int] = msgspec.field(default_factory=dict)
