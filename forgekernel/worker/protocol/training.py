"""Define the requests that run a user's training command, and their results."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeVar

from .cards import CardSpec, DeviceName, Implementation, Workload
from .gate import Sampling
from .requests import Request
from .scenarios import Range

R = TypeVar("R", covariant=True)

# In the training process, this variable names the job's folder, and the result goes to this file there.
FOLDER_VARIABLE = "FORGE_TRAINING_JOB"
REPORT = "training.json"
# A process that has forge's hooks makes this file there, before it loads torch.
HOOKED = "hooked-{pid}"
# The parts of a step that are no site.
OPTIMIZER, COMMUNICATION, OTHER, IDLE = "optimizer", "communication", "other", "idle"
# How the file of a site's problem begins.
PROBLEM_MARK = '"""The captured site'


@dataclass(frozen=True, kw_only=True)
class SiteForm:
    """A table [[sites]] in card.toml: one form in which a model may compute the card's operator."""

    # For each tensor input and each output, the parameters that give its sizes, such as "rows width".
    axes: dict[str, str]
    # The inputs whose values are among the site's own numbers, such as `eps`.
    numbers: list[str] = field(default_factory=list)
    # Fixed values of inputs, options and parameters. Any other input is None.
    given: dict[str, object] = field(default_factory=dict)
    # For a kernel that lacks one of these options, the option's value is added to this input instead.
    added_to: dict[str, str] = field(default_factory=dict)
    # The largest size of an axis. It spares the oracle a slow run on tensors that fit only by chance.
    at_most: dict[str, int] = field(default_factory=dict)
    # The site moves each of these inputs one place to the front, as a loss does its labels. The value fills the end.
    shifted: dict[str, int] = field(default_factory=dict)
    # A further name in `axes`: one of the site's tensors, by which it divides the card's outputs.
    divided_by: str | None = None


@dataclass(frozen=True)
class Library:
    implementation: Implementation
    device: DeviceName | None


@dataclass(frozen=True, kw_only=True)
class SiteCard:
    op: str
    card: CardSpec
    forms: list[SiteForm]
    # All that a workload may set, and the values of those that a site does not show.
    parameters: list[str]
    defaults: dict[str, object]
    ranges: dict[str, Range]
    libraries: dict[str, Library] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TrainingRequest(Request[R]):
    command: list[str]
    # Where the command was typed, from the workspace's root.
    folder: str
    cards: list[SiteCard]
    # The sites that the user has named.
    sites: list[str]


@dataclass(frozen=True)
class TensorFacts:
    shape: list[int]
    dtype: str
    strides: list[int]


@dataclass(frozen=True)
class LibraryTrial:
    name: str
    # Its time over that of the site's own code, on one real call. None if it failed, for this reason.
    relative_time: float | None
    reason: str | None = None
    # How much longer the host takes to launch that call. It is 0 on a CPU.
    added_host_ms: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Part:
    """The calls of one site that have the same shapes and settings, or a part of the step that is no site."""

    name: str
    forward_ms: float = 0.0
    backward_ms: float = 0.0
    calls: int = 0
    inputs: dict[str, TensorFacts] = field(default_factory=dict)
    upstream: dict[str, TensorFacts] = field(default_factory=dict)
    # For a large site that matches no card: the text of its problem, or why there is none.
    problem: str | None = None
    no_problem: str | None = None
    # The rest is set if a card matches.
    op: str | None = None
    workload: Workload | None = None
    flops: float = 0.0
    bytes_moved: float = 0.0
    libraries: list[LibraryTrial] = field(default_factory=list)
    # The file of a part of its real tensors.
    sample: bytes = b""

    @property
    def ms(self) -> float:
        return self.forward_ms + self.backward_ms


@dataclass(frozen=True, kw_only=True)
class Captured:
    trains_on: DeviceName
    ranks: int
    step_ms: float
    parts: list[Part]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class CaptureRequest(TrainingRequest[Captured]):
    task: ClassVar[str] = "capture"


@dataclass(frozen=True, kw_only=True)
class Stepped:
    trains_on: DeviceName
    fault: Literal["incorrect", "error"] | None
    reasons: list[str] = field(default_factory=list)
    traceback: str | None = None
    # The number of calls that were checked, by site.
    checked: dict[str, int] = field(default_factory=dict)
    tokens: int | None = None
    # Each pair is without the swaps and with them.
    wall_ms: list[tuple[float, float]] = field(default_factory=list)
    gpu_ms: list[tuple[float, float]] = field(default_factory=list)
    peak_memory_bytes: list[tuple[int, int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class StepRequest(TrainingRequest[Stepped]):
    task: ClassVar[str] = "step"
    # By site, and by the operator of one of the `cards`.
    swaps: dict[str, Implementation]
    uses: dict[str, Implementation]
    sampling: Sampling
    # Sampling stops once the speed-up is surely above or below this. With None, it uses all of its time.
    stop_at: float | None
