"""Describe scenarios: the named ways to call a kernel beyond its timed workload, and what came of them."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

from .cards import Workload

Outcome = Literal["right", "declined", "wrong", "waived", "skipped"]
# Of several tries with one name, the outcome that comes first here is reported.
OUTCOMES_WORST_FIRST = ("wrong", "waived", "declined", "right", "skipped")
LayoutName = Literal["sliced", "transposed", "permuted", "unaligned", "broadcast"]
AutogradName = Literal[
    "frozen", "unused", "second-backward", "checkpoint", "shared-upstream", "loss-scale", "unit-upstream", "autocast"
]


@dataclass(frozen=True, kw_only=True)
class Range:
    """The values that a parameter of the card may take. For a list, such as packed lengths, those of each entry."""

    min: int = 1
    max: int = 1100
    multiple_of: int = 1
    # If there are any, only these values are tried.
    values: list[int] = field(default_factory=list)
    # The most that it is in the scenarios that do not vary it.
    small: int = 128
    # Whether it is also tried past 65,535, and the other parameters for that run if it would be too large without them.
    long: bool = False
    when_long: dict[str, object] = field(default_factory=dict)
    # Whether only `--thorough` changes it, because kernels are compiled for each value.
    thorough: bool = False


def small_workload(workload: Workload, ranges: Mapping[str, Range]) -> Workload:
    """Shorten the axes that need no new compilation, so that a scenario takes milliseconds."""
    params = dict(workload.params)
    for name, allowed in free_ranges(workload, ranges).items():
        if isinstance(value := params[name], list):
            scale = min(1.0, 3 * allowed.small / max(1, sum(value)))
            params[name] = [max(1, round(each * scale)) for each in value]
        elif isinstance(value, int):
            params[name] = min(value, allowed.small)
    return replace(workload, params=params)


def free_ranges(workload: Workload, ranges: Mapping[str, Range]) -> dict[str, Range]:
    return {name: each for name, each in ranges.items() if name in workload.params and not each.thorough}


@dataclass(frozen=True, kw_only=True)
class CardScenario:
    """A table under [scenarios] in card.toml."""

    # A function of the card's scenarios.py, which changes the inputs in place.
    edit: str | None = None
    # Whether the edit leaves the right answer as it was, so that the oracle need not support the edited inputs.
    same_result: bool = False
    params: dict[str, object] = field(default_factory=dict)
    dtype: Literal["bfloat16", "float16", "float32"] | None = None
    loss_scale: bool = False
    thorough: bool = False


@dataclass(frozen=True)
class Sampled:
    """The inputs and the upstream gradients have the values that `forge capture` took from a training step."""

    kind: ClassVar[str] = "sampled"
    sample_file: str


@dataclass(frozen=True, kw_only=True)
class ScenarioSettings:
    ranges: dict[str, Range]
    of_the_card: dict[str, CardScenario]
    edits_file: str | None
    thorough: bool
    # By the name of a workload.
    samples: dict[str, Sampled] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    """One input, or the upstream gradient of one output, lies in memory in an unusual way."""

    kind: ClassVar[str] = "layout"
    layout: LayoutName
    tensor: str
    upstream: bool = False


@dataclass(frozen=True)
class Autograd:
    kind: ClassVar[str] = "autograd"
    use: AutogradName
    # The input that is frozen, or the output that is unused.
    tensor: str = ""


@dataclass(frozen=True)
class ChangedConstants:
    """An earlier call had other values in the card's `constant` inputs."""

    kind: ClassVar[str] = "constants"
    in_place: bool


@dataclass(frozen=True)
class Guarded:
    """Every input and every tensor that the kernel allocates has a guard region on each side."""

    kind: ClassVar[str] = "guarded"


@dataclass(frozen=True)
class Configs:
    """Each named `triton.autotune` kernel uses the config at this place in its list."""

    kind: ClassVar[str] = "configs"
    places: dict[str, int]


@dataclass(frozen=True)
class Repeated:
    """The inputs are repeated `count` times along an axis whose entries are independent, to make them huge."""

    kind: ClassVar[str] = "repeated"
    count: int
    # By the name of an input or output. A tensor without that axis is absent.
    axes: dict[str, int]
    # By the name of an output or gradient: it grows with `count` to this power.
    powers: dict[str, int]


Variation = Layout | Autograd | ChangedConstants | Guarded | Configs | Repeated | Sampled


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    workload: Workload
    phase: str
    seed: int
    variations: list[Variation] = field(default_factory=list)
    edit: str | None = None
    same_result: bool = False


@dataclass(frozen=True)
class Outline:
    """The tensors of a step, by name, as the checker finds them."""

    input_shapes: dict[str, list[int]]
    # Of the outputs that get an upstream gradient.
    output_shapes: dict[str, list[int]]
    integer_inputs: list[str]


@dataclass(frozen=True)
class Autotuned:
    """A `triton.autotune` kernel that a step has launched."""

    configs: list[str]
    winner: int


@dataclass(frozen=True)
class Observation:
    """What came of one try of a scenario."""

    outcome: Outcome
    sentence: str = ""
    # A few lines of text that show where the errors lie.
    error_map: str = ""
    # Whether an error was only just over its limit, which rounding can cause by chance.
    marginal: bool = False
    # Whether the runner had to be replaced.
    crashed: bool = False


@dataclass(frozen=True)
class ScenarioReport:
    name: str
    outcome: Outcome
    sentence: str
    error_map: str = ""
    # The source of a script that reproduces the failure.
    script: str = ""
    # The timed workload that the scenario was derived from.
    workload: str = ""


def is_waived(name: str, patterns: Sequence[str]) -> bool:
    """A pattern names a scenario or a group such as `layout/x`, and covers the pairs that include it."""
    parts = [name, *name.split("+")]
    return any(
        fnmatch.fnmatchcase(part, each) or f"{part}/".startswith((f"{each}/", f"{each}["))
        for part in parts
        for each in patterns
    )
