"""Read a card, and give its workloads, its references and their digests."""

import fnmatch
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from forgekernel.cards import ad_hoc, card_file, options, overlay, scenarios
from forgekernel.cards.card_file import NEEDS, CheckTable, Phase, ReferenceTable, WorkloadTable
from forgekernel.cards.locations import find_file
from forgekernel.cards.python_file import PythonFile
from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.util.folders import list_folder
from forgekernel.worker.protocol.cards import CardSpec, Implementation, Workload
from forgekernel.worker.protocol.scenarios import CardScenario, Sampled, ScenarioSettings
from forgekernel.workspace import Operator


@dataclass(frozen=True)
class Reference:
    implementation: Implementation
    table: ReferenceTable

    def digest(self) -> str:
        function, settings = self.implementation.function, self.implementation.settings
        return _digest(Path(self.implementation.file), function + (json.dumps(settings) if settings else ""))


def _with_variants(name: str, table: ReferenceTable, folder: Path) -> dict[str, Reference]:
    plain = find_file(table.file or f"references/{name}.py", folder)
    optional = msgspec.structs.replace(table, optional=True)
    return {name: Reference(plain, table)} | {
        f"{name}.{variant}": Reference(replace(plain, settings=dict(sorted(settings.items()))), optional)
        for variant, settings in table.variants.items()
    }


def _digest(file: Path, text: str) -> str:
    """Of the text and the file, with the helpers beside it whose names start with an underscore."""
    sources = [each.read_bytes().replace(b"\r\n", b"\n") for each in (file, *sorted(file.parent.glob("_*.py")))]
    return hashlib.sha256(b"\0".join([*sources, text.encode()])).hexdigest()[:12]


class Card:
    def __init__(self, operator: Operator) -> None:
        if operator.card_folder is None:
            raise UsageError(
                f"The operator {operator.name!r} has no card.toml, so only bench scripts can measure it: use "
                "`baseline --ref-cmd`, `baseline --from-json` or `gate --cmd`, or start a card with `forge new`."
            )
        self.op, self._folder = operator.name, operator.card_folder
        # Where the user changes it.
        self.own_folder = operator.overlay_folder or self._folder
        self._path, self.op_file = self.own_folder / "card.toml", self._folder / "op.py"
        overlay.refuse_extends(self._folder / "card.toml")
        self.file = card_file.read(self._folder / "card.toml")
        if operator.overlay_folder:
            self._apply_overlay(operator.overlay_folder)
        self._options = options.find(self.file, self._folder)
        self.phases: list[Phase] = ["train", "fwd"] if self.file.differentiable else ["fwd"]
        self.phase = self.checked_phase(self.file.gate.phase or self.phases[0])
        self.workloads = {name: self._workload(name, table) for name, table in self.file.workloads.items()}
        found = {file.stem: ReferenceTable() for file in list_folder(self._folder / "references", "[!._]*.py")}
        self.references = {
            name: reference
            for base, table in (found | self.file.references).items()
            for name, reference in _with_variants(base, table, self._folder).items()
        }
        self._validate()

    def _apply_overlay(self, folder: Path) -> None:
        known = list(self.parameters())
        self.file = file = overlay.applied(self.file, self._folder, folder)
        tables = {"defaults": file.defaults} | {f"workloads.{name}": one.params for name, one in file.workloads.items()}
        for table, params in tables.items():
            for key in (key for key in params if key not in known):
                raise UsageError(
                    f"{self._path}: `{table}` sets {key!r}. {ad_hoc.no_such_parameter(self.op, key, known)}"
                )

    def parameters(self) -> dict[str, object]:
        """Those that the workloads set, each with one of its values, and any others that `make_inputs` names."""
        found = {key: value for each in self.file.workloads.values() for key, value in each.params.items()}
        found |= self.file.defaults | {name: each.value for name, each in self.file.options.items()}
        if arguments := PythonFile(self.op_file).arguments("make_inputs", NEEDS):
            found |= {each.arg: None for each in (*arguments.args, *arguments.kwonlyargs) if each.arg not in found}
        return {name: value for name, value in found.items() if name not in ("dtype", "generator")}

    def _workload(self, name: str, table: WorkloadTable) -> Workload:
        dtype = table.dtype or ("bfloat16" if table.device == "cuda" else "float32")
        cap_mb = table.max_peak_memory_mb or self.file.gate.max_peak_memory_mb
        return Workload(name, table.device, dtype, self.file.defaults | table.params, cap_mb)

    def _validate(self) -> None:
        file = self.file
        if not self.op_file.is_file():
            raise UsageError(f"{self.op_file} is missing. {NEEDS}")
        if file.trusted not in self.references:
            hint = config_files.suggestion(file.trusted, self.references)
            raise UsageError(f"{self._path}: `trusted` names {file.trusted!r}, which is no reference. {hint}")
        if (trusted := self.references[file.trusted].table).approximate or trusted.optional:
            raise UsageError(
                f"{self._path}: {file.trusted} sets the tolerance, so it cannot be `approximate`, `optional` or a "
                "variant. Name another reference as `trusted`."
            )
        for name, reference in self.references.items():
            if faulty := [each for each in reference.table.environment if not each.isidentifier()]:
                raise UsageError(
                    f"{self._path}: `references.{name}.environment` has {faulty[0]!r}. List only the names of "
                    "variables, and set their values in the shell or in a backend's `env`."
                )
        values = {name: each.value for name, each in file.options.items()}
        with_options = [replace(each, params=each.params | values) for each in self.workloads.values()]
        for name, check in file.checks.items():
            if not any(_applies(check, workload) for workload in with_options):
                known = sorted({key for workload in self.workloads.values() for key in workload.params})
                hints = [config_files.suggestion(key, known) for key in check.params if key not in known]
                raise UsageError(
                    f"{self._path}: no workload has all the parameters of `checks.{name}`, so it would never run. "
                    + (hints[0] if hints else "Put the missing ones under [defaults].")
                )
        options.validate(self._folder / "card.toml", file.options, self.workloads.values())
        scenarios.validate(self._folder / "card.toml", file.ranges, file.scenarios, with_options)
        tables: list[Workload | CheckTable | CardScenario] = [
            *self.workloads.values(),
            *file.checks.values(),
            *file.scenarios.values(),
        ]
        try:
            json.dumps([each.params for each in tables] + [each.when_long for each in file.ranges.values()])
        except TypeError:
            raise UsageError(f"{self._path}: a parameter is a date or a time. Put it in quotes.") from None

    def checked_phase(self, phase: str) -> Phase:
        for known in self.phases:
            if phase == known:
                return known
        raise UsageError(f"{self.op} has no phase {phase!r}. Choose from: {', '.join(self.phases)}.")

    def workload(self, name: str) -> Workload:
        """One of the card's, or one that `ad_hoc` derives from such a one."""
        base = max((each for each in self.workloads if f"{name}@".startswith(f"{each}@")), key=len, default=None)
        if base is None:
            base = name.partition("@")[0]
            raise UsageError(f"{self.op} has no workload {base!r}. {config_files.suggestion(base, self.workloads)}")
        if name == base:
            return self.workloads[name]
        changes = ad_hoc.split(name.removeprefix(base))[1]
        keys = [*self.workloads[base].params, *(key for key, _ in changes)]
        tables = {key: self.file.options[key] for key in keys if key in self.file.options}
        for key, table in self.file.options.items():
            if key not in tables and any(("no-grad", each) in changes for each in table.differentiable):
                raise UsageError(f"That input exists only with the option {key}. Add --param {key}=true.")
        for key, table in tables.items():
            if lacking := [each for each in table.needs if each not in keys]:
                raise UsageError(f"The option {key} needs a workload with {lacking[0]}, and {base} has none.")
        return ad_hoc.derived(
            self.workloads[base],
            changes,
            op=self.op,
            parameters=self.parameters(),
            sizes=self.scenario_settings(thorough=True).ranges,
            differentiable=[
                *self.file.differentiable,
                *(name for each in tables.values() for name in each.differentiable),
            ],
        )

    def matching_workloads(self, names: Sequence[str], device: str | None = None) -> list[Workload]:
        """A pattern keeps to the workloads of `device`, and to those that have the parameters it sets, if any do."""
        found: list[Workload] = []
        for name in config_files.listed(names):
            pattern, changes = (name, []) if name in self.workloads else ad_hoc.split(name)
            fitting = [each for each in self.workloads.values() if fnmatch.fnmatchcase(each.name, pattern or "*")]
            if pattern in self.workloads or not (fitting and name):
                found.append(self.workload(name))
                continue
            fitting = [each for each in fitting if each.device == device] or fitting
            for key, _ in changes:
                needed = self.file.options[key].needs if key in self.file.options else [key]
                fitting = [each for each in fitting if each.params.keys() >= set(needed)] or fitting
            derived = [self.workload(each.name + name.removeprefix(pattern)) for each in fitting]
            # The changes may have removed what told two of them apart.
            unique = {self._facts(each) if changes else each.name: each for each in reversed(derived)}
            found += [each for each in derived if each in unique.values()]
        return list({each.name: each for each in found}.values())

    def select_workloads(self, names: Sequence[str], *, has_gpu: bool) -> list[Workload]:
        """The named workloads; by default the GPU's, or without a GPU the CPU's."""
        chosen = self.matching_workloads(names or ["*"], "cuda" if has_gpu else "cpu")
        on_cpu = [workload for workload in self.workloads.values() if workload.device == "cpu"]
        if not has_gpu and (needy := [workload.name for workload in chosen if workload.device == "cuda"]):
            raise UsageError(
                f"{', '.join(needy)} needs a CUDA GPU and a torch built for it, and this machine lacks one of them. "
                + (
                    f"The CPU workloads are: {', '.join(workload.name for workload in on_cpu)}."
                    if on_cpu
                    else f'For the CPU, give a workload `device = "cpu"` in {self._path}.'
                )
            )
        if len({workload.device for workload in chosen}) > 1:
            raise UsageError("CPU and GPU workloads cannot share a run. Give each kind a command of its own.")
        return chosen

    def select_references(self, names: Sequence[str]) -> dict[str, Reference]:
        for name in config_files.listed(names):
            if name not in self.references:
                raise UsageError(
                    f"{self.op} has no reference {name!r}. {config_files.suggestion(name, self.references)}"
                )
        return {name: self.references[name] for name in names} or self.references

    def sets_options(self, workload: Workload) -> bool:
        return not self.file.options.keys().isdisjoint(workload.params)

    def is_eager(self, name: str) -> bool:
        table = self.references[name].table
        return name == self.file.trusted and not table.package if table.eager is None else table.eager

    def checks_for(self, workloads: Sequence[Workload]) -> list[Workload]:
        """Each check as a variation of each workload, so that a kernel meets only head sizes that it is gated on."""
        variations: dict[str, Workload] = {}
        for workload in workloads:
            for name, check in self.file.checks.items():
                if _applies(check, workload):
                    params = workload.params | check.params
                    variation = replace(
                        workload, name=f"{workload.name}/{name}", params=params, max_peak_memory_mb=None
                    )
                    variations.setdefault(self._facts(variation), variation)
        return list(variations.values())

    def definition(self, workload: Workload) -> str:
        """A digest of all that decides what a step of this workload is."""
        files = options.files_of(self._options) if self.sets_options(workload) else []
        return _digest(self.op_file, self._facts(workload) + "".join(_digest(each, "") for each in files))

    def outline(self, workload: Workload) -> str:
        """A digest of what card.toml says of it. History goes by this, so that no edit of op.py wipes a level."""
        return hashlib.sha256(self._facts(workload).encode()).hexdigest()[:12]

    def op_digest(self) -> str:
        return _digest(self.op_file, "")

    def _facts(self, workload: Workload) -> str:
        facts = [workload.device, workload.dtype, workload.params, *card_file.step_facts(self.file)]
        if workload.no_grad or workload.backward_only:
            facts += [workload.no_grad, workload.backward_only]
        return json.dumps(facts, sort_keys=True)

    def fingerprint(self) -> list[str]:
        """Changes with any file that the card's verdicts rest on."""
        files = dict.fromkeys([self._folder / "card.toml", self._path])
        return [_digest(file, "") if file.is_file() else "" for file in (*files, *self.python_files())]

    def python_files(self) -> list[Path]:
        files = [self.op_file, *(Path(each.implementation.file) for each in self.references.values())]
        files += options.files_of(self._options)
        return [*files, self._edits_file] if self._edits_file else files

    @property
    def _edits_file(self) -> Path | None:
        has_edits = any(each.edit for each in self.file.scenarios.values())
        return self._folder / scenarios.EDITS_FILE if has_edits else None

    def scenario_settings(self, *, thorough: bool, samples: dict[str, Sampled] | None = None) -> ScenarioSettings:
        return ScenarioSettings(
            ranges=self.file.ranges or scenarios.inferred_ranges(each.params for each in self.file.checks.values()),
            of_the_card=self.file.scenarios,
            edits_file=str(self._edits_file) if self._edits_file else None,
            thorough=thorough,
            samples=samples or {},
        )

    def waivers_of(self, implementation: Implementation) -> list[str]:
        """A reference keeps its known faults when it is the candidate."""
        return [
            name
            for each in self.references.values()
            if each.implementation == implementation
            for name in each.table.waive
        ]

    def for_worker(self) -> CardSpec:
        trusted = self.references[self.file.trusted].implementation
        return card_file.for_worker(self.file, self.op_file, trusted, self._options)


def _applies(check: CheckTable, workload: Workload) -> bool:
    return check.device in (None, workload.device) and check.params.keys() <= workload.params.keys()
