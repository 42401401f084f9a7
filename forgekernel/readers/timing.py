"""Define `Timing`, which every reader yields: one time found in the output, with all that is known about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from forgekernel.readers.labels import label_of
from forgekernel.readers.quantities import Quantity, is_positive, to_ms
from forgekernel.readers.reading import UnreadableError
from forgekernel.readers.vocabulary import Statistic

MAX_TIMINGS = 20_000
_MAX_MINOR_TIMINGS = 2_000

# Reasons to set a time aside that several readers give.
A_SPREAD = "a spread or an extreme"
A_WHOLE_RUN = "the time of the whole run"
A_LONE_DEVICE_TIME = "a device time, with no time of the whole call beside it"


def time_of(work: str) -> str:
    """The reason to set aside the time of other work than the step."""
    return f"'{work}' time"


class Tier(IntEnum):
    """How deliberately a time was printed. The lowest tier that is present holds the reading."""

    JSON = 0
    REPORT = 1
    TEXT = 2
    NO_UNIT = 3


@dataclass(frozen=True, slots=True)
class Subject:
    """What was timed."""

    path: tuple[str, ...] = ()
    """Names that may stand for a backend, a workload or both."""
    backend: str | None = None
    """A name that the output itself calls a backend."""
    case: tuple[str, ...] = ()
    """Names that the output itself calls a workload."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """Sizes and options. Those that differ between times make a sweep."""
    hardware: str | None = None
    shape: str | None = None
    aside: str | None = None
    """Why this is not a reading unless it is selected."""
    failure: str | None = None
    is_iteration: bool = False

    def named(self, name: str) -> "Subject":
        label = label_of(name)
        aside = self.aside or (time_of(label.other_work) if label.other_work else None)
        return replace(self, path=(*self.path, name), aside=aside) if label.subject else self

    @property
    def phase(self) -> str | None:
        return label_of(" ".join((*self.case, *self.path, self.backend or ""))).phase


@dataclass(slots=True, eq=False)
class Timing:
    subject: Subject
    quantity: Quantity | None
    statistic: Statistic
    tier: Tier
    line: int
    place: str
    """The key, path or words under which it stands."""
    doubt: str | None = None
    """Why its value is unknown. A failed backend is skipped, but a doubtful one is not, since it may be the fastest."""
    figures: dict[str, float | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_aggregate: bool = False
    workloads: dict[str, float | None] = field(default_factory=dict)
    n_workloads: int = 1

    def __post_init__(self) -> None:
        if self.quantity and self.quantity.value is None and not self.doubt:
            self.doubt = (
                f"the separators in {self.quantity.text[:40]} may group thousands or mark decimals. "
                "Print it with a decimal point and no grouping"
            )

    @property
    def source(self) -> str:
        return f"line {self.line}: {self.place}"

    @property
    def key(self) -> str:
        """The last step of its path."""
        return self.place.rpartition(".")[2]

    @property
    def failure(self) -> str | None:
        if self.subject.failure:
            return self.subject.failure
        if self.quantity is None:
            return "it is not a number"
        if self.quantity.value is not None and not is_positive(to_ms(self.quantity.value, self.quantity.unit or "s")):
            return f"{self.quantity.text[:40]} is not a positive, finite time"
        return None

    @property
    def is_minor(self) -> bool:
        """Whether it is unlikely to be the reading, so that a log may hold any number of such timings."""
        return bool(self.subject.aside) or self.subject.is_iteration or self.tier is Tier.NO_UNIT

    @property
    def lacks_only_a_unit(self) -> bool:
        """Whether --unit would make it a backend's result."""
        subject = self.subject
        is_backend = subject.backend is not None or any(label_of(name).backend for name in subject.path)
        return self.tier is Tier.NO_UNIT and is_backend and not (subject.aside or subject.is_iteration)

    def ms(self, unit: str | None = None) -> float | None:
        """The time, taking `unit` where the output states none."""
        if self.quantity is None or self.quantity.value is None or self.failure or self.doubt:
            return None
        unit = self.quantity.unit or unit
        return to_ms(self.quantity.value, unit) if unit else None

    def set_aside(self, reason: str) -> None:
        self.subject = replace(self.subject, aside=self.subject.aside or reason)


class Timings:
    """Collects timings in bounded memory."""

    def __init__(self) -> None:
        self.kept: list[Timing] = []
        self._minor = 0

    def add(self, timings: Iterable[Timing]) -> None:
        for timing in timings:
            if timing.is_minor:
                if self._minor == _MAX_MINOR_TIMINGS:
                    continue
                self._minor += 1
            self.kept.append(timing)
            if self.results > MAX_TIMINGS:
                raise too_many_timings()

    @property
    def results(self) -> int:
        return len(self.kept) - self._minor


def too_many_timings() -> UnreadableError:
    return UnreadableError(f"The output has more than {MAX_TIMINGS:,} results. Print only the one that you want.")


def with_unit(quantity: Quantity | None, unit: str | None) -> Quantity | None:
    """`quantity`, in `unit` unless it carries its own."""
    return quantity if quantity is None or quantity.unit else replace(quantity, unit=unit)
