"""Report builds that do not match torch, and libraries that take a slow path for lack of a working build."""

import re
from collections.abc import Mapping

from forgekernel.doctor import fixes
from forgekernel.doctor.fixes import Published
from forgekernel.doctor.records import Fix, Machine, Notice
from forgekernel.doctor.rules import Rulebook
from forgekernel.worker.protocol.doctor import Attempt


def mismatch(attempt: Attempt | None, book: Rulebook) -> str | None:
    """Return the words in which an import said that its build is for another torch or CUDA."""
    found = attempt and re.search("|".join(book.builds.mismatches), f"{attempt.error}\n{attempt.log}")
    return " ".join(found[0].split()) if found else None


def notices(machine: Machine, imports: Mapping[str, Attempt], book: Rulebook, published: Published) -> list[Notice]:
    """These are only notes, because they are given whether or not a chosen operator uses the package."""

    # If torch itself does not import, that says nothing about the package.
    imports = {package: attempt for package, attempt in imports.items() if attempt.stage != "torch"}

    def offers(package: str) -> list[Fix]:
        missing = imports[package].missing_module if package in imports else None
        return fixes.for_package(book, package, missing, machine, published)

    found = []
    for package, attempt in imports.items():
        if words := mismatch(attempt, book):
            says = (
                f"The installed {package} {machine.versions.get(package)} was not built for torch {machine.torch} "
                f'with CUDA {machine.cuda}. Its import says "{words}".'
            )
            found.append(Notice("build-mismatch", "note", says, mends=offers(package)))
    for name, fallback in book.fallbacks.items():
        package = fallback.package
        error = imports[package].error if package in imports else None
        if fallback.when.holds(machine) and (error or package not in machine.versions):
            says = f"{fallback.says} It is installed, but its import raises {error}" if error else fallback.says
            found.append(Notice(name, "note", says, fallback.sources, offers(package)))
    return found
