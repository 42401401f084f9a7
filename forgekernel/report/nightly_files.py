"""Write the nightly's reports: junit.xml, summary.md and report.html."""

from collections.abc import Callable
from pathlib import Path

from forgekernel.errors import UsageError
from forgekernel.history.records import Trends
from forgekernel.nightly.folder import JUNIT, PAGE, SUMMARY
from forgekernel.nightly.records import Night
from forgekernel.report import junit, page, summary
from forgekernel.report.files import ensure_replaceable, write_report

_MARKS = {JUNIT: junit.MARK, SUMMARY: summary.MARK, PAGE: page.MARK}


def ensure_reports_replaceable(folder: Path) -> None:
    """Check before measuring, so that a night does not fail at its end because another file is in the way."""
    for name, mark in _MARKS.items():
        ensure_replaceable(folder / name, mark)


def write_reports(night: Night, trends: Trends, folder: Path) -> None:
    """Write every report, even for a partial or empty night. If one cannot be written, the others still are."""
    renderers: dict[str, Callable[[], str]] = {
        JUNIT: lambda: junit.junit(night),
        SUMMARY: lambda: summary.summary(night, trends),
        PAGE: lambda: page.render(night, trends),
    }
    failures = []
    for name, render in renderers.items():
        try:
            write_report(folder / name, render(), _MARKS[name])
        except UsageError as error:
            failures.append(str(error))
    if failures:
        raise UsageError(" ".join(failures))
