"""Define the requests that the coordinator sends to a runner and to the checker, and their replies."""

from dataclasses import dataclass
from typing import Protocol

from .cards import CardSpec, DeviceName, Implementation, Side, Workload
from .findings import FindingRecord, TensorError
from .measurements import KernelTime
from .rpc import Call
from .scenarios import Autotuned, Observation, Outline, Repeated, Scenario


@dataclass(frozen=True)
class NumberedCall:
    id: int
    call: Call


@dataclass(frozen=True)
class Reply:
    id: int
    value: object = None
    finding: FindingRecord | None = None


@dataclass(frozen=True)
class ChannelAddress:
    """Where the tensor channel's buffer is: in a mapped file, or behind a CUDA IPC handle."""

    size_bytes: int
    file: str | None = None
    handle: str | None = None


@dataclass(frozen=True)
class TensorLayout:
    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class Costs:
    """The counts for each phase of a workload, and how many of its steps fit in memory at once."""

    flops: dict[str, float]
    bytes_moved: dict[str, float]
    # What no kernel can do without. Only the card can say so, and a figure that forge has counted is 0 here.
    least_flops: dict[str, float]
    least_bytes: dict[str, float]
    cache_bytes: int
    most_steps: int


@dataclass(frozen=True)
class Block:
    """A few timed steps. The `pipelined` and `sustained` windows give one time for all of them."""

    times_ms: list[float]
    # How long a step waited for a CPU core, and the longest that one waited for the GPU.
    wait_ms: float = 0.0
    delay_ms: float = 0.0
    # Only for `pipelined`.
    host_ms: float = 0.0
    # Only for `busy`.
    kernels: list[KernelTime] | None = None
    # Only for `sustained`: the share of the time that the GPU worked, and the start and end by `time.time`.
    load: float = 0.0
    span_s: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class MissingWindow:
    reason: str
    # Whether the attempt has left the process unable to measure again.
    restart: bool = False


@dataclass(frozen=True)
class SanitizedRun:
    """Tells the process under compute-sanitizer what to run."""

    card: CardSpec
    side: Side
    scenarios: list[Scenario]


class RunnerCalls(Protocol):
    """A runner runs one implementation. It holds the steps of its last request, so that any of them can be checked."""

    def start(self, card: CardSpec, device: DeviceName) -> None:
        """Open the device and import the card."""

    def prewarm(self, workload: Workload) -> None:
        """Initialise torch, Triton and the profiler, before there is an implementation to run."""

    def load(self, side: Side, journal: str | None, builds: str | None) -> None:
        """Import the implementation. `journal` lists the files that it reads, and `builds` takes its extensions."""

    def attach(self, address: ChannelAddress) -> float | None:
        """Open the tensor channel. Returns the seconds that `load` took, or None if CUDA IPC does not work."""

    def versions(self) -> dict[str, str | None]:
        """Those of Python, torch and Triton in this process."""

    def open(self, workload: Workload, constant_seed: int) -> None:
        """Make this the workload of all further steps."""

    def named_options(self) -> list[str]:
        """The card's options that the implementation's signature names."""

    def binding(self) -> str:
        """Say under which other names the implementation gets the open workload's inputs, if any."""

    def release(self) -> None:
        """Drop the held steps, and give free memory back to the device."""

    def move_buffers(self) -> None:
        """Allocate this process's memory anew, so that later steps use other addresses."""

    def step(self, seed: int, phase: str) -> float:
        """Run one step in poisoned memory. Returns the seconds that the host spent in it."""

    def repeat(self, seed: int, phase: str, count: int, budget_s: float) -> int:
        """Run one case many times. Hold the first result and the one furthest from it, and return their count."""

    def interleaved_steps(self, seeds: list[int]) -> None:
        """Run two forward passes and then their backward passes, as two layers of a model do. Hold the first step."""

    def queued_step(self, seed: int, phase: str) -> None:
        """Run a step behind a backlog, as in training: inputs arrive late on the stream, and results are read on it."""

    def block(self, window: str, seeds: list[int], phase: str) -> Block | MissingWindow:
        """Time one step for each seed. `pipelined` and `sustained` hold only their last step."""

    def graph(self, seeds: list[int], phase: str) -> float | MissingWindow:
        """Capture a CUDA graph on the first seed's values and time its replay on the second's. Hold the replay."""

    def peak_memory(self, seed: int, phase: str) -> int:
        """The peak memory of one step, in bytes."""

    def scenario(self, scenario: Scenario, edits_file: str | None, compile_limit_s: float) -> Observation | None:
        """Run a scenario and hold its results. Returns its outcome if that is known without the checker."""

    def precompile(self, side: Side, builds: str | None, scenarios: list[Scenario], edits_file: str | None) -> None:
        """Import the implementation and run the scenarios, only so that what they compile is cached."""

    def autotuned(self) -> dict[str, Autotuned]:
        """The `triton.autotune` kernels that the last scenario launched."""

    def pack(self, index: int) -> dict[str, TensorLayout]:
        """Choose a held step for the checker: its results, and the inputs that it had to leave alone."""

    def put(self, offset: int) -> None:
        """Copy the packed tensors into the tensor channel, from this offset on."""


class CheckerCalls(Protocol):
    """The checker holds the oracle. A finding that it returns is against the runner; one that it raises is its own."""

    def start(self, card: CardSpec, device: DeviceName) -> None:
        """Open the device, and import the card and its trusted reference."""

    def create_channel(self, folder: str, use_ipc: bool) -> ChannelAddress:
        """Allocate the tensor channel: on the GPU if `use_ipc` and the host allow it, and otherwise in a file."""

    def open(self, workload: Workload, constant_seed: int) -> Costs:
        """Make this the workload of all further checks."""

    def solve(self, seed: int, phase: str, keep: bool) -> None:
        """Compute the oracle's answers for a step of the open workload. With `keep`, they are cached."""

    def expect(self, layouts: dict[str, TensorLayout]) -> int | FindingRecord:
        """Allocate room for the results of the step or scenario that was solved last. Returns their size in bytes."""

    def take(self, offset: int) -> None:
        """Copy the tensor channel into the expected tensors, from this offset on."""

    def verify(self) -> list[TensorError] | FindingRecord:
        """Compare the received step with the oracle. Returns every error beside its limit."""

    def open_scenarios(self, base: Scenario, edits_file: str | None) -> Outline | Observation:
        """Solve the plain call that the next scenarios derive from, or say why they must all be skipped."""

    def cost(self, workload: Workload, phase: str) -> tuple[float, float]:
        """The FLOPs and the bytes of a step, by the card's counts or else by an estimate."""

    def solve_scenario(self, scenario: Scenario) -> Observation | None:
        """Compute the oracle's answers for a scenario, or say why it must be skipped."""

    def judge_scenario(self, scenario: Scenario) -> Observation:
        """Compare the received results with the oracle's, and describe any error."""

    def plan_repeats(self, scenario: Scenario, param: str, elements: int) -> Repeated | Observation:
        """Find how to repeat the inputs along `param` until one has more than `elements`, or say why that fails."""

    def script(self, scenario: Scenario, kernel: Implementation) -> str:
        """Write a script that runs the scenario on this kernel."""

    def make_room(self) -> None:
        """Give free memory back, unless the GPU is nearly empty."""

    def release(self) -> None:
        """Give free memory back."""
