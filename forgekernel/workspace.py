"""Where operators, configuration and results live."""

import contextlib
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from forgekernel.errors import UsageError
from forgekernel.util import config_files

CONFIG_VERSION = 1
STATE = ".forge"

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the cards inside the package. A checkout has them beside it.
BUNDLED = (_PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent) / "operators"


def git_environment() -> dict[str, str]:
    """Without what git exports to a hook, which would make it take any folder for the top of that repository."""
    return {
        key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }


def expanded(path: Path | str) -> Path:
    """With `~` and `~user` replaced."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise UsageError(f"{path} names the home of no user. Give the whole path.") from None


class BackendConfig(msgspec.Struct, frozen=True):
    kind: Literal["local", "ssh", "slurm"]
    python: str | None = None
    env: dict[str, str] | list[str] = {}
    host: str | None = None
    ssh_options: list[str] = []
    workdir: str | None = None
    partition: str | None = None
    gpus: int | str | None = None
    constraint: str | None = None
    account: str | None = None
    minutes: int | None = None
    setup: list[str] | str = []
    cache: str | None = None
    qos: str | None = None
    cpus: int | None = None
    memory: int | str | None = None
    sbatch_options: list[str] = []


# The keys that belong to each kind of gate.
_KEYS_OF_GATES = {
    "candidate": ("workloads", "regimes", "waive"),
    "cmd": ("select", "unit", "shape"),
    "step": ("use", "swap", "seconds"),
}


def _with_dotted_keys(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in table.items():
        flat |= _with_dotted_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: str(value)}
    return flat


class NightlyGate(msgspec.Struct, frozen=True):
    op: str
    # FILE or FILE:FUNCTION, from the workspace's root.
    candidate: str = ""
    # In its place, a bench script, with the flags of `gate --cmd`.
    cmd: str = ""
    select: str | None = None
    unit: Literal["s", "ms", "us", "ns"] | None = None
    shape: str | None = None
    # Or a training command, with the flags of `forge step`.
    step: str = ""
    use: dict[str, str] = {}
    # TOML reads a site's name without quotes as nested tables.
    swap: dict[str, str | dict[str, Any]] = {}
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    # The card's by default. 0 sets no threshold.
    min_speedup: Annotated[float, msgspec.Meta(ge=0)] | None = None
    workloads: list[str] = []
    backend: str | None = None
    regimes: list[Literal["burst", "sustained"]] = []
    thorough: bool = True
    # The scenarios in which the candidate may be wrong.
    waive: list[str] = []

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, kind).strip()) for kind in _KEYS_OF_GATES) != 1:
            raise ValueError("A gate needs a `candidate`, a `cmd` or a `step`, and only one of them")
        for kind, keys in _KEYS_OF_GATES.items():
            if not getattr(self, kind).strip() and (given := [name for name in keys if getattr(self, name)]):
                raise ValueError(f"`{given[0]}` is only for a gate with a `{kind}`")

    @property
    def swaps(self) -> dict[str, str]:
        return _with_dotted_keys(self.swap)

    @property
    def name(self) -> str:
        """In reports and in history."""
        replaced = ", ".join(f"{name}={each}" for name, each in sorted((self.swaps | self.use).items()))
        command, detail = (self.step, replaced) if self.step.strip() else (self.cmd, self.select)
        return self.candidate or (f"{command} ({detail})" if detail else command)


class NightlyConfig(msgspec.Struct, frozen=True):
    gates: list[NightlyGate] = []


class Config(msgspec.Struct, frozen=True):
    schema_version: int = CONFIG_VERSION
    # A file of `forge warmup` for every job to load. A backend's own comes first.
    cache: str | None = None
    backends: dict[str, BackendConfig] = {}
    # The folder of all results over time.
    history: str = "history"
    nightly: NightlyConfig = NightlyConfig()
    # The most history that a command reads. A record takes about 1.4 kB.
    history_limit_gb: Annotated[float, msgspec.Meta(gt=0)] = 4.0


@dataclass(frozen=True)
class Operator:
    name: str
    # The folder with card.toml and op.py. An operator that only bench scripts measure has none.
    card_folder: Path | None
    # Records are written here, and read from here and from the card's folder.
    archive_folder: Path
    # The workspace's folder that changes a bundled card.
    overlay_folder: Path | None = None


@dataclass(frozen=True)
class Workspace:
    root: Path

    @staticmethod
    def find(start: Path | str | None = None) -> "Workspace":
        """The nearest folder upward that has forge.toml or operators/, else `start` itself."""
        try:
            here = Path(start or Path.cwd()).resolve()
        except FileNotFoundError:
            raise UsageError("The current folder has been removed. Change to one that exists.") from None
        if os.fsencode(here).decode(errors="replace") != str(here):
            raise UsageError(f"The name of {str(here)!r} is not UTF-8, so no record could hold it. Rename the folder.")
        if not here.is_dir():
            raise UsageError(f"The workspace {here} is not a folder.")
        marked = (f for f in (here, *here.parents) if (f / "forge.toml").is_file() or (f / "operators").is_dir())
        return Workspace(next(marked, here))

    def operator_names(self) -> list[str]:
        folders = (folder for parent in (self.root / "operators", BUNDLED) for folder in parent.glob("[!._]*"))
        return sorted({folder.name for folder in folders if folder.is_dir()})

    def operators(self, names: Sequence[str]) -> list[Operator]:
        """Each of `names` once, or all if there are none."""
        return [self.operator(name) for name in dict.fromkeys(config_files.listed(names) or self.operator_names())]

    def operator(self, name: str) -> Operator:
        if name not in (names := self.operator_names()):
            raise UsageError(
                f"There is no operator {name!r}. {config_files.suggestion(name, names)} For one of your own, make a "
                f"folder in {self.root / 'operators'}; an empty one is enough for --ref-cmd, --from-json and a "
                "nightly's `step`."
            )
        own = self.root / "operators" / name
        if extended := _extended_card(own):
            return Operator(name, BUNDLED / extended, own / "baselines", overlay_folder=own)
        card_folder = next((folder for folder in (own, BUNDLED / name) if (folder / "card.toml").is_file()), None)
        return Operator(name, card_folder, own / "baselines")

    def state_folder(self, *names: str) -> Path:
        """A folder under .forge/, for what belongs to this copy of the workspace and stays out of git."""
        top = self.root / STATE
        try:
            top.joinpath(*names).mkdir(parents=True, exist_ok=True)
            if not (top / ".gitignore").exists():
                (top / ".gitignore").write_text("*\n")
        except OSError as error:
            raise UsageError(f"Cannot write under {top}: {error.strerror}. Work in a writable folder.") from None
        return top.joinpath(*names)

    def sample_file(self, op: str, workload: str) -> Path:
        """It holds the user's training data, and so lies where git ignores it."""
        return self.root / STATE / "samples" / op / f"{workload}.pt"

    def commit(self) -> str | None:
        try:
            git = subprocess.run(
                ["git", "rev-parse", "HEAD"], cwd=self.root, env=git_environment(), capture_output=True, text=True
            )
        except OSError:
            return None
        return git.stdout.strip() if git.returncode == 0 else None

    def cache_file(self, backend: str) -> Path | None:
        config = self.config()
        name = (config.backends[backend].cache if backend in config.backends else None) or config.cache
        return self.root / expanded(name) if name else None

    def history_folder(self) -> Path:
        return self.root / expanded(self.config().history)

    def config(self) -> Config:
        files = [file for name in ("forge.toml", "forge.local.toml") if (file := self.root / name).is_file()]
        merged: dict[str, Any] = {}
        for file in files:
            data = config_files.read_toml(file)
            config_files.check_version(data, CONFIG_VERSION, file)
            merged = config_files.merged(merged, data)
        config = config_files.convert(merged, Config, " or ".join(map(str, files)))
        expanded(config.history)  # now, and not when there is a result to keep
        return config


def bundled_cards() -> list[str]:
    return sorted(file.parent.name for file in BUNDLED.glob("*/card.toml"))


def _extended_card(folder: Path) -> str | None:
    """The bundled card of which this folder is an overlay. A fault in its card.toml is reported with the card."""
    if os.path.lexists(folder / "op.py"):
        return None
    name = folder.name
    if (folder / "card.toml").is_file():
        with contextlib.suppress(UsageError):
            name = config_files.read_toml(folder / "card.toml").get("extends", name)
    elif not os.path.lexists(folder / "references"):
        return None
    return name if name in bundled_cards() else None
