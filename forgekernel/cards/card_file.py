"""Define the keys of card.toml, and check those that do not depend on another file."""

import fnmatch
import itertools
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from forgekernel.archive.records import Positive
from forgekernel.errors import UsageError
from forgekernel.ncu import GateLine
from forgekernel.util import config_files
from forgekernel.worker.protocol.cards import CardOptions, CardSpec, Comparison, DeviceName, Implementation, Option
from forgekernel.worker.protocol.scenarios import CardScenario, Range
from forgekernel.worker.protocol.training import SiteForm

CARD_VERSION = 1
NEEDS = "A card needs make_inputs and oracle."

Phase = Literal["fwd", "train"]


class WorkloadTable(msgspec.Struct, frozen=True):
    params: dict[str, object] = {}
    device: DeviceName = "cuda"
    dtype: Literal["bfloat16", "float16", "float32"] | None = None
    max_peak_memory_mb: Positive | None = None


class CheckTable(msgspec.Struct, frozen=True):
    params: dict[str, object]
    device: DeviceName | None = None


class ReferenceTable(msgspec.Struct, frozen=True):
    file: str | None = None
    # A module's name, or with a hyphen a distribution's.
    package: str | None = None
    device: DeviceName | None = None
    remedy: str | None = None
    # The scenarios in which it is known to be wrong.
    waive: list[str] = []
    # The environment variables that select its library's backend.
    environment: list[str] = []
    # It trades accuracy for speed, so it is listed with its error and is never the target.
    approximate: bool = False
    # The card can do without it: a baseline goes on if it is wrong, and `doctor` does not require it.
    optional: bool = False
    # Whether it is plain PyTorch. By default only the trusted reference is, unless that names a package.
    eager: bool | None = None
    # Keyword arguments that `run` also takes, by a name for each set. Every set is measured as one more reference.
    variants: dict[str, dict[str, bool | int | float | str]] = {}


class GateTable(msgspec.Struct, frozen=True):
    phase: Phase | None = None
    min_speedup: Positive = 0.98
    max_peak_memory_mb: Positive | None = None
    ncu: list[GateLine] = []


class CardFile(msgspec.Struct, frozen=True):
    outputs: list[str]
    trusted: str
    workloads: Annotated[dict[str, WorkloadTable], msgspec.Meta(min_length=1)]
    schema_version: int = CARD_VERSION
    description: str = ""
    # What a verdict on this card does not cover. Each is shown beside the verdict.
    notes: list[str] = []
    auxiliary: list[str] = []
    differentiable: list[str] = []
    constant: list[str] = []
    contiguous: list[str] = []
    state: list[str] = []
    overwritable: list[str] = []
    overwritable_upstream: bool = False
    oracle_dtype: Literal["float64", "float32"] = "float64"
    defaults: dict[str, object] = {}
    compare: dict[str, Comparison] = {}
    gate: GateTable = GateTable()
    references: dict[str, ReferenceTable] = {}
    checks: dict[str, CheckTable] = {}
    ranges: dict[str, Range] = {}
    scenarios: dict[str, CardScenario] = {}
    options: dict[str, Option] = {}
    sites: list[SiteForm] = []


def read(path: Path) -> CardFile:
    data = config_files.read_toml(path)
    config_files.check_version(data, CARD_VERSION, path)
    file = config_files.convert(data, CardFile, path)
    if not file.outputs and (file.differentiable or not file.state):
        raise UsageError(f"{path}: `outputs` is empty. Only a card with `state` and no gradients can do without.")
    if len(set(file.outputs)) < len(file.outputs) or (file.auxiliary and not set(file.auxiliary) < set(file.outputs)):
        raise UsageError(f"{path}: `outputs` must all differ, and `auxiliary` may name some but not all.")
    others = ("constant", "overwritable", "differentiable", "outputs")
    for one, other in (("constant", "overwritable"), *itertools.product(["state"], others)):
        if both := set(getattr(file, one)) & set(getattr(file, other)):
            raise UsageError(f"{path}: {', '.join(both)} cannot be both `{one}` and `{other}`.")
    for pattern, comparison in file.compare.items():
        if fault := _fault_of(pattern, comparison, file):
            raise UsageError(f"{path}: `compare.{pattern}` {fault}")
    for form in file.sites:
        if lacking := [
            each for each in (*file.outputs, *form.shifted, form.divided_by) if each and each not in form.axes
        ]:
            raise UsageError(f"{path}: the `axes` of a table [[sites]] lack {lacking[0]}. Add it.")
        if unknown := form.at_most.keys() - " ".join(form.axes.values()).split():
            raise UsageError(f"{path}: `at_most` of a table [[sites]] names {min(unknown)}, which its `axes` lack.")
    return file


def _fault_of(pattern: str, table: Comparison, file: CardFile) -> str | None:
    lists: list[CardFile | Option] = [file, *file.options.values()]
    results = [*file.state, *(name for each in lists for name in each.outputs)]
    results += [f"grad_{name}" for each in lists for name in each.differentiable]
    measures = ("tensor", "row", "element")
    tolerances = [each for each in (table.atol, table.rtol) if each is not None]
    if not any(fnmatch.fnmatchcase(name, pattern) for name in results):
        return f"names no output, state or gradient. {config_files.suggestion(pattern, results)}"
    if unknown := [each for each in table.limits if each not in measures]:
        return f"has a limit for {unknown[0]!r}, which is no measure. {config_files.suggestion(unknown[0], measures)}"
    if any(not 0 < each < 1 for each in table.limits.values()):
        return "needs limits between 0 and 1. At 1, a result of zeros would pass."
    if tolerances and (min(tolerances) < 0 or (table.rtol or 0) >= 1):
        return "needs an `atol` of 0 or more, and an `rtol` from 0 to below 1."
    ways = (table.ties, table.limits or table.stochastic, tolerances, table.function, table.ill_conditioned)
    if sum(map(bool, ways)) > 1:
        return (
            "mixes ways to compare. Keep one: `ties`; `limits` and `stochastic`; `atol` and `rtol`; `function`; "
            "`ill_conditioned`."
        )
    if table.ill_conditioned and file.oracle_dtype != "float64":
        return "has `ill_conditioned`, which needs a float64 oracle."
    if table.ties and (pattern not in file.outputs or table.ties in file.state or file.oracle_dtype != "float64"):
        return "has `ties`, which needs the name of one output, scores that are not `state`, and a float64 oracle."
    return None


def step_facts(file: CardFile) -> list[object]:
    """What the file says of a step, beside its workload. A change of these makes the baselines stale."""
    return [file.differentiable, file.constant, *file.auxiliary, *([{"state": file.state}] if file.state else [])]


def for_worker(file: CardFile, op_file: Path, trusted: Implementation, options: CardOptions | None) -> CardSpec:
    return CardSpec(
        op_file=str(op_file),
        trusted=trusted,
        outputs=file.outputs,
        auxiliary=file.auxiliary,
        differentiable=file.differentiable,
        constant=file.constant,
        overwritable=file.overwritable,
        overwritable_upstream=file.overwritable_upstream,
        oracle_dtype=file.oracle_dtype,
        state=file.state,
        contiguous=file.contiguous,
        comparisons=file.compare,
        options=options,
    )
