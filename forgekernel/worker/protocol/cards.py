"""Describe a card, a workload and an implementation to the worker.

Wherever a request has a field `file` or `*_file`, it holds a path on the client, and a backend sends that file along.
"""

import fnmatch
from dataclasses import dataclass, field, replace
from typing import Literal

DeviceName = Literal["cuda", "cpu"]


@dataclass(frozen=True)
class Workload:
    name: str
    device: DeviceName
    dtype: str
    # The card's own, which forge only hands to op.py.
    params: dict[str, object]
    max_peak_memory_mb: float | None
    # The differentiable inputs that are frozen.
    no_grad: list[str] = field(default_factory=list)
    # Whether the forward pass of a training step runs outside the timing windows.
    backward_only: bool = False

    @property
    def is_check(self) -> bool:
        """A check is named after the workload that it varies, as in `small/odd-shape`."""
        return "/" in self.name


@dataclass(frozen=True)
class Implementation:
    # Empty for a `module` that is installed on the measuring host.
    file: str
    # It may be dotted, as in `MyFunction.apply`.
    function: str = "run"
    # Keyword arguments that every call gets beside the card's inputs.
    settings: dict[str, object] = field(default_factory=dict, hash=False)
    # The dotted name by which the user gave it, if any.
    module: str = ""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A table under [compare] in card.toml."""

    # For indices or a mask: the input that holds the scores which they choose among. Ties may then go either way.
    ties: str | None = None
    # Whether an fp8 result may be rounded stochastically.
    stochastic: bool = False
    # Limits of the relative error by measure, in place of those that follow from the trusted reference.
    limits: dict[str, float] = field(default_factory=dict)
    # In place of the relative errors: a tolerance as in `torch.allclose`, or a function of op.py.
    atol: float | None = None
    rtol: float | None = None
    function: str | None = None
    # Whether rounding alone may change the result by much, because it has jumps or its terms cancel.
    ill_conditioned: bool = False


@dataclass(frozen=True, kw_only=True)
class Option:
    """A table under [options] in card.toml. The option is a parameter of workloads and an argument of kernels."""

    # The parameter in a timed workload, and in one on the CPU if that differs.
    value: bool | int | float | str
    cpu_value: bool | int | float | str | None = None
    # The argument of a kernel that requires it, in a workload that does not set it.
    off: bool | int | float | str | None = None
    # The parameters of each of its scenarios. By default there is one, with `value`.
    scenarios: list[dict[str, object]] = field(default_factory=list)
    # The parameters that a workload must have for it.
    needs: list[str] = field(default_factory=list)
    # It only repeats what the shapes of the tensors say, so a candidate that lacks it can still be called.
    shape: bool = False
    # What it adds to the card's lists, unless it is false.
    outputs: list[str] = field(default_factory=list)
    differentiable: list[str] = field(default_factory=list)

    def fits(self, workload: Workload) -> bool:
        return workload.params.keys() >= set(self.needs)

    def value_on(self, device: DeviceName) -> object:
        return self.cpu_value if device == "cpu" and self.cpu_value is not None else self.value

    def tries(self, name: str, device: DeviceName) -> list[dict[str, object]]:
        return self.scenarios or [{name: self.value_on(device)}]


@dataclass(frozen=True)
class OptionReference:
    file: str
    options_file: str


@dataclass(frozen=True, kw_only=True)
class CardOptions:
    tables: dict[str, Option]
    # These take the place of the card's files in a workload that sets an option.
    op_file: str
    references: list[OptionReference]


@dataclass(frozen=True, kw_only=True)
class CardSpec:
    """The part of card.toml that defines a step."""

    op_file: str
    trusted: Implementation
    outputs: list[str]
    auxiliary: list[str]
    differentiable: list[str]
    constant: list[str]
    overwritable: list[str]
    overwritable_upstream: bool
    oracle_dtype: str
    # The inputs that a step updates in place. Each is a result too.
    state: list[str] = field(default_factory=list)
    # The inputs that are never strided.
    contiguous: list[str] = field(default_factory=list)
    # By the name of a result, or a pattern.
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    options: CardOptions | None = None
    # The options that the workload in hand sets. `for_workload` fills it in.
    given: list[str] = field(default_factory=list)

    @property
    def option_tables(self) -> dict[str, Option]:
        return self.options.tables if self.options else {}

    @property
    def options_off(self) -> dict[str, object]:
        return {name: each.off for name, each in self.option_tables.items()}

    def for_workload(self, workload: Workload) -> "CardSpec":
        given = [name for name in self.option_tables if name in workload.params]
        if not (self.options and given):
            return self
        added = [self.options.tables[name] for name in given if workload.params[name]]
        return replace(
            self,
            given=given,
            op_file=self.options.op_file,
            outputs=[*self.outputs, *(name for each in added for name in each.outputs)],
            differentiable=[*self.differentiable, *(name for each in added for name in each.differentiable)],
        )

    def with_options(self, implementation: Implementation) -> Implementation:
        """A reference may have a second file for the workloads that set an option."""
        if not (self.options and self.given):
            return implementation
        others = {each.file: each.options_file for each in self.options.references}
        return replace(implementation, file=others.get(implementation.file, implementation.file))

    def comparison_of(self, result: str) -> Comparison:
        """The table with its name, or else the first whose pattern fits. The tensors of a list share one."""
        name = result.partition("[")[0]
        fitting = (each for pattern, each in self.comparisons.items() if fnmatch.fnmatchcase(name, pattern))
        return self.comparisons.get(name) or next(fitting, Comparison())

    def trained_inputs(self, workload: Workload) -> list[str]:
        return [name for name in self.differentiable if name not in workload.no_grad]

    @property
    def writable(self) -> list[str]:
        return [*self.overwritable, *self.state]

    @property
    def ties(self) -> dict[str, str]:
        return {name: scores for name in self.outputs if (scores := self.comparison_of(name).ties)}


@dataclass(frozen=True)
class Checkout:
    """Says that an implementation lies in a copy of another commit, whose modules it must import."""

    # The same file in the working tree.
    current_file: str
    # How many folders lie between either file and the top of its tree.
    depth: int


@dataclass(frozen=True)
class Side:
    """An implementation, with the interpreter and the source tree that it runs in.

    A `candidate` is held to every rule. A `reference` is checked as for a baseline, and then timed. A `target` is
    trusted and only timed, so its failure is the job's.
    """

    name: str
    implementation: Implementation
    role: Literal["candidate", "reference", "target"] = "candidate"
    # None: the job's own interpreter, and the working tree.
    python: str | None = None
    checkout: Checkout | None = None
    # Contents that are used in place of files, by path from the implementation's folder. `watch` sends each save so.
    pinned: dict[str, bytes] = field(default_factory=dict)
    # The scenarios in which it may be wrong.
    waive: list[str] = field(default_factory=list)
    # A baseline notes the error of such a reference, and times it although that error is over the limit.
    approximate: bool = False
    # A crash of such a reference is reported as a wrong result is, and does not fail the job.
    optional: bool = False
