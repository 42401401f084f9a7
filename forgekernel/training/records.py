"""Define what `capture` and `step` return. `--json` prints these records as they are."""

import msgspec

from forgekernel.results import Result
from forgekernel.worker.protocol.training import TensorFacts

# One call is timed only a few times, so a saving of less than this share of a site's time may be chance.
_NOISE = 0.05
# The host is the limit if the GPU works for less than this share of the step.
BUSY_SHARE = 0.9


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
    # The host's further time to launch its calls, and the saving less an allowance for that. Libraries rank by this.
    adds_host_ms: float = 0.0
    net_ms: float = 0.0

    def is_worthwhile(self, site_ms: float) -> bool:
        return min(self.saves_ms or 0, self.net_ms) > _NOISE * site_ms


class CapturedSite(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    ms: float
    share: float
    forward_ms: float
    backward_ms: float
    calls: int
    op: str | None
    workloads: list[SiteWorkload]
    # The largest net saving first.
    libraries: list[LibrarySaving]
    # The time of all its calls at the GPU's peak rates.
    roofline_ms: float | None
    # For a large site that matches no card: the text of a file for `forge new --from`, or why there is none.
    problem: str | None = None
    no_problem: str | None = None

    @property
    def best(self) -> LibrarySaving | None:
        return next((each for each in self.libraries if each.is_worthwhile(self.ms)), None)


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
            ran = [{one.name: one for one in each.libraries if one.saves_ms is not None} for each in sites]
            everywhere = (name for name in ran[0] if all(name in each for each in ran))
            totals = (_total([each[name] for each in ran]) for name in everywhere)
            worthwhile = (each for each in totals if each.is_worthwhile(sum(one.ms for one in sites)))
            if best := max(worthwhile, key=lambda each: each.net_ms, default=None):
                found[op] = best
        return found


def _total(savings: list[LibrarySaving]) -> LibrarySaving:
    return LibrarySaving(
        savings[0].name,
        sum(each.saves_ms or 0 for each in savings),
        adds_host_ms=sum(each.adds_host_ms for each in savings),
        net_ms=sum(each.net_ms for each in savings),
    )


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
