"""Turn an install recipe into the exact command for one machine."""

import shlex
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from forgekernel.doctor.records import Fix, Machine
from forgekernel.doctor.rules import Recipe, Rulebook

# For each wheel's URL: whether it exists, or None if its server did not say.
Published = Mapping[str, bool | None]

_SOURCE_BUILD = "A long source build that needs nvcc and ninja, so --fix leaves it to you."


def wheel_url(recipe: Recipe, machine: Machine) -> str | None:
    """Return the URL of the prebuilt wheel that would match this Python, torch, CUDA and C++ ABI."""
    if not recipe.url or recipe.source_build or not (machine.torch and machine.cuda) or machine.cxx11_abi is None:
        return None
    return recipe.url.format(
        python="cp" + "".join(machine.python.split(".")[:2]),
        torch=".".join(machine.torch.split(".")[:2]),
        cuda="".join(machine.cuda.split(".")[:2]),
        cuda_major=machine.cuda.partition(".")[0],
        abi=str(machine.cxx11_abi).upper(),
        architecture=machine.architecture,
    )


def offer(name: str, recipe: Recipe, machine: Machine, published: Published, *, reinstall: bool = False) -> Fix:
    for obstacle in recipe.obstacles:
        if obstacle.when.holds(machine) and not obstacle.unless.holds(machine):
            return Fix(name, None, False, obstacle.says)
    followed = machine.versions.get(recipe.follows or "")
    wanted = [f"{each}=={followed or version}" for each, version in recipe.pins.items()]
    if recipe.url and recipe.source_build:
        wanted.append(recipe.url)
    elif recipe.url:
        if (url := wheel_url(recipe, machine)) is None:
            return Fix(name, None, False, "A wheel must match torch's CUDA and C++ ABI, which are not known.")
        if not published.get(url):
            why = "is not published" if published.get(url) is False else "could not be looked up"
            return Fix(name, None, False, f"The matching wheel {unquote(url.rpartition('/')[2])} {why}.")
        wanted.append(url)
    wanted += [f"{each}=={version}" for each, version in recipe.needs.items() if each not in machine.versions]
    command = _command(machine, wanted, source_build=recipe.source_build, reinstall=reinstall)
    variables = "".join(f"{variable}={shlex.quote(value)} " for variable, value in recipe.environment.items())
    return Fix(
        name, variables + command, not recipe.source_build, _SOURCE_BUILD if recipe.source_build else recipe.note
    )


def for_package(
    book: Rulebook, package: str | None, missing_module: str | None, machine: Machine, published: Published
) -> list[Fix]:
    """List the fixes for a package that is absent or does not import, up to the first one that can be installed."""
    found = []
    for name, recipe in book.recipes.items():
        if package is None or recipe.provides != package:
            continue
        installed = package in machine.versions
        if installed and (need := canonicalize_name(missing_module or "")) in recipe.needs:
            return [Fix(need, _command(machine, [f"{need}=={recipe.needs[need]}"]), True)]
        found.append(offer(name, recipe, machine, published, reinstall=installed))
        if found[-1].command:
            break
    return found


def plan(alternatives: Iterable[list[Fix]]) -> list[Fix]:
    """Choose the first automatic fix from each set of alternatives, without duplicates."""
    steps: dict[str, Fix] = {}
    for mends in alternatives:
        if chosen := next((fix for fix in mends if fix.automatic), None):
            steps.setdefault(chosen.name, chosen)
    return list(steps.values())


def _command(machine: Machine, wanted: list[str], *, source_build: bool = False, reinstall: bool = False) -> str:
    if machine.uv:
        installer = [machine.uv, "pip", "install", "--python", machine.executable]
    else:
        installer = [machine.executable, "-m", "pip", "install"]
    # Skip dependency resolution. torch pins its Triton, so a resolver might replace torch to fit a newer Triton, or
    # undo the Triton upgrade.
    flags = ["--no-deps", "--no-build-isolation" if source_build else "--only-binary=:all:"]
    # A cached wheel may have been built for an earlier torch.
    flags += ["--force-reinstall", "--no-cache-dir"] if reinstall else []
    return shlex.join([*installer, *flags, *wanted])
