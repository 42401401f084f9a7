"""Load rules.toml, and decide which of its rules apply to a machine."""

import functools
from collections.abc import Collection
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from forgekernel.doctor.records import Machine, Severity
from forgekernel.util import config_files


class Condition(msgspec.Struct, frozen=True):
    """Holds if every field that is set holds. A fact that is unknown on the machine fails its test."""

    platform: str | None = None
    # The compute capability, which only CUDA has.
    capability: str | None = None
    cuda: str | None = None
    # Versions by module or distribution. An empty range asks only that it is installed.
    versions: dict[str, str] = {}
    # Holds if these are all installed and their versions are not all equal.
    differ: list[str] = []
    # The glibc version range for each CPU architecture. An architecture that is not listed fails.
    glibc: dict[str, str] | None = None
    nvcc: bool = False

    def holds(self, machine: Machine) -> bool:
        versions = [machine.versions.get(name) for name in self.differ]
        glibc = (self.glibc or {}).get(machine.architecture)
        return (
            self.platform in (None, machine.platform)
            and (not self.capability or (machine.platform == "cuda" and _within(machine.capability, self.capability)))
            and (not self.cuda or _within(machine.cuda, self.cuda))
            and all(_within(machine.versions.get(name), wanted) for name, wanted in self.versions.items())
            and (not versions or (None not in versions and len(set(versions)) > 1))
            and (self.glibc is None or (glibc is not None and _within(machine.glibc, glibc)))
            and (not self.nvcc or machine.nvcc is not None)
        )


class Rule(msgspec.Struct, frozen=True):
    severity: Severity
    says: str
    sources: list[str]
    when: Condition
    unless: Condition | None = None
    # The references that it concerns, by their `package`. With none, it is about the machine.
    packages: list[str] = []
    mends: list[str] = []

    def holds(self, machine: Machine) -> bool:
        return self.when.holds(machine) and not (self.unless and self.unless.holds(machine))


class Fallback(msgspec.Struct, frozen=True):
    """Another library takes a slow path if `package` is absent or, being one of `Builds.modules`, does not import."""

    package: str
    says: str
    sources: list[str]
    when: Condition


class Builds(msgspec.Struct, frozen=True):
    # Modules that are compiled against torch. On a GPU, each one that is installed is imported to see if it matches.
    modules: list[str]
    # Regular expressions for the error or the warning of a build for another torch or CUDA.
    mismatches: list[str]


class Obstacle(msgspec.Struct, frozen=True):
    says: str
    unless: Condition
    when: Condition = Condition()


class Recipe(msgspec.Struct, frozen=True):
    sources: list[str]
    # Either exact versions by distribution, or the URL of one file, with fields of the machine in braces.
    pins: dict[str, str] = {}
    url: str | None = None
    # The `package` of the references that it installs.
    provides: str | None = None
    # Installed with it if they are absent.
    needs: dict[str, str] = {}
    # If this distribution is installed, its version replaces the pins'.
    follows: str | None = None
    source_build: bool = False
    # Variables for a source build, whose command the user runs in a shell.
    environment: dict[str, str] = {}
    obstacles: list[Obstacle] = []
    note: str | None = None


class Rulebook(msgspec.Struct, frozen=True):
    # The names in conditions that are looked up as modules, because a source build has no distribution metadata.
    modules: list[str]
    builds: Builds
    rules: dict[str, Rule]
    fallbacks: dict[str, Fallback]
    recipes: dict[str, Recipe]

    def distributions(self) -> list[str]:
        recipes = self.recipes.values()
        guarded: list[Rule | Obstacle] = [*self.rules.values(), *(one for each in recipes for one in each.obstacles)]
        conditions = [condition for each in guarded for condition in (each.when, each.unless) if condition]
        conditions += [each.when for each in self.fallbacks.values()]
        names = {name for each in conditions for name in (*each.versions, *each.differ)}
        names |= {name for each in recipes for name in (*each.needs, *each.pins, each.follows) if name}
        return sorted(names - set(self.modules))

    def holding(self, machine: Machine, packages: Collection[str | None]) -> dict[str, Rule]:
        """The rules that hold for this machine, and concern it or one of these packages."""
        return {
            name: rule
            for name, rule in self.rules.items()
            if rule.holds(machine) and (not rule.packages or any(each in packages for each in rule.packages))
        }


@functools.cache
def rulebook() -> Rulebook:
    path = Path(__file__).with_name("rules.toml")
    return config_files.convert(config_files.read_toml(path), Rulebook, path)


def _within(version: str | None, wanted: str) -> bool:
    if version is None or not wanted:
        return version is not None
    try:
        # A development build counts as the release that its version names.
        return Version(version).base_version in SpecifierSet(wanted)
    except InvalidVersion:
        return False
