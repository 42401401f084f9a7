"""Define `forge report`, which writes the HTML report from history."""

import os
from pathlib import Path

import click

from forgekernel.cli.shared import json_option, print_json, read_history


@click.command("report")
@click.option("--out", default="report.html", metavar="FILE", help="The page to write, or a folder for report.html.")
@click.option("--op", metavar="OP", help="Only this operator.  [default: all]")
@click.option("--workload", "workloads", multiple=True, metavar="NAME", help="Only this workload; may be repeated.")
@json_option
def command(out: str, op: str | None, workloads: tuple[str, ...], as_json: bool) -> int:
    """Write the HTML report from history, measuring nothing.

    It exits 0 whatever the page shows.
    """
    from forgekernel.history.outline import Outline
    from forgekernel.report import history, page
    from forgekernel.report.files import write_report
    from forgekernel.report.progress import progress_display

    path = Path(out, "report.html") if out.endswith("/") or os.path.isdir(out) else Path(out)  # noqa: PTH112 (Path.is_dir can raise)
    with progress_display() as progress:
        trends = read_history(op, workloads, Outline(), progress)
        progress(f"drawing {len(trends.series):,} series")
        write_report(path, page.render(None, trends), page.MARK)
    if as_json:
        facts = {"path": str(path.resolve()), "series": len(trends.series), "simulated": trends.simulated}
        print_json({"schema_version": 1, **facts, "findings": trends.findings, "notes": trends.notes})
    else:
        history.print_written(path, trends, op)
    return 0
