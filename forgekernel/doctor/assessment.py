"""Combine a host's facts, the results of trying each reference, and the rules into a diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from forgekernel.doctor import builds, fixes
from forgekernel.doctor.attempts import outcome
from forgekernel.doctor.fixes import Published
from forgekernel.doctor.records import Diagnosis, Machine, Ncu, Notice, ReferenceReport
from forgekernel.doctor.rules import Rulebook
from forgekernel.worker.protocol.doctor import Attempt


@dataclass(frozen=True)
class Examined:
    """A reference and the result of trying it. `attempt` is None if it needs another device or is not installed."""

    op: str
    reference: str
    package: str | None = None
    remedy: str | None = None
    not_for_device: str | None = None
    attempt: Attempt | None = None
    optional: bool = False


@dataclass(frozen=True)
class Evidence:
    backend: str
    machine: Machine
    ncu: Ncu
    examined: Sequence[Examined]
    limit_s: float
    # Problems with the machine or with an operator's card.
    faults: Sequence[Notice] = ()
    # The result of importing each installed module that is compiled against torch.
    imports: Mapping[str, Attempt] = field(default_factory=dict)


def wheels_to_look_up(evidence: Evidence, book: Rulebook) -> list[str]:
    """List the URLs of only the wheels that would be offered, so that a machine that lacks none makes no request."""
    found = assess(evidence, book, {})
    names = {fix.name for report in found.references for fix in report.mends}
    names |= {fix.name for notice in found.notices for fix in notice.mends}
    urls = (fixes.wheel_url(recipe, evidence.machine) for name, recipe in book.recipes.items() if name in names)
    return [url for url in urls if url]


def assess(evidence: Evidence, book: Rulebook, published: Published) -> Diagnosis:
    machine = evidence.machine
    reports = [_report(each, evidence, book, published) for each in evidence.examined]
    relevant = [report for report in reports if report.status != "not_for_device"]
    pressing = book.holding(machine, {report.package for report in relevant if not report.optional})
    notices = list(evidence.faults)
    for name, rule in pressing.items():
        offers = [fixes.offer(each, book.recipes[each], machine, published) for each in rule.mends]
        notices.append(Notice(name, rule.severity, rule.says, rule.sources, offers))
    # No library is replaced for the sake of an optional reference.
    installed = {report.package for report in relevant if report.status != "not_installed"}
    others = {name: rule for name, rule in book.holding(machine, installed).items() if name not in pressing}
    notices += [Notice(name, "note", rule.says, rule.sources) for name, rule in others.items()]
    ailing = any(report.status in ("failed", "not_installed") and not report.optional for report in reports)
    return Diagnosis(
        backend=evidence.backend,
        healthy=not ailing and all(notice.severity != "problem" for notice in notices),
        machine=machine,
        ncu=evidence.ncu,
        references=reports,
        # The notes about builds stay out of the plan, which has only what the chosen operators need.
        notices=notices + builds.notices(machine, evidence.imports, book, published),
        plan=fixes.plan([report.mends for report in reports] + [notice.mends for notice in notices]),
    )


def _report(examined: Examined, evidence: Evidence, book: Rulebook, published: Published) -> ReferenceReport:
    machine, package, attempt = evidence.machine, examined.package, examined.attempt
    rules = {name: rule for name, rule in book.holding(machine, [package]).items() if rule.packages}
    status, reason = outcome(attempt, evidence.limit_s) if attempt else ("not_installed", None)
    at_import = attempt is not None and attempt.stage == "import" and attempt.exit_code is not None
    missing = attempt.missing_module if attempt else None
    if at_import and missing and "." not in missing and package is None:
        status, reason = "not_installed", f"there is no module {missing}"
    limits = [rule.says for rule in rules.values() if rule.severity == "limit"]
    if examined.not_for_device or (limits and status != "ran"):
        status, reason = "not_for_device", examined.not_for_device or limits[0]

    # An install fixes only what is absent, does not import, or was built for another torch.
    mismatched = builds.mismatch(evidence.imports.get(package or ""), book) is not None
    installable = status == "not_installed" or (status == "failed" and (at_import or mismatched))
    offers = fixes.for_package(book, package, missing, machine, published) if installable else []
    fixed = any(fix.command for fix in offers) or any(rule.mends for rule in rules.values())
    its_own_fault = status in ("not_installed", "failed") and (attempt is None or attempt.stage in ("import", "step"))
    remedy = examined.remedy if its_own_fault and not fixed else None
    if status == "not_installed" and not (fixed or remedy):
        remedy = f"Install the distribution that has the module {package or missing} into {machine.executable}."
    if status == "compiling":
        remedy = f"Compile it with `forge warmup {examined.op} --out FILE`, or raise --timeout."
    of_torch = None if status == "not_installed" else machine.torch
    return ReferenceReport(
        op=examined.op,
        reference=examined.reference,
        package=package,
        version=machine.versions.get(package) if package else of_torch,
        status=status,
        workload=attempt.workload if attempt else None,
        reason=reason,
        mends=offers,
        remedy=remedy,
        rules=list(rules),
        optional=examined.optional,
    )
