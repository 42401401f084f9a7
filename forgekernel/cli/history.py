"""Define `forge <op> history`, which shows or exports an operator's past results."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from forgekernel.cli.shared import read_history
from forgekernel.errors import UsageError

if TYPE_CHECKING:
    from forgekernel.history.records import Point


@click.command()
@click.option("--workload", "workloads", multiple=True, metavar="NAME", help="Only this workload; may be repeated.")
@click.option(
    "--csv",
    "csv_file",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Export a row for each result, to FILE or to standard output.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else: every result and change."
)
@click.pass_obj
def history(op: str, workloads: tuple[str, ...], csv_file: str | None, as_json: bool) -> int:
    """Show the trends of baselines, gates and nights, or export them.

    It exits 0 whatever they show.
    """
    import msgspec

    from forgekernel.history.outline import Outline
    from forgekernel.report import history_csv
    from forgekernel.report.files import write_report
    from forgekernel.report.progress import progress_display

    if csv_file == "-" and as_json:
        raise UsageError("--csv and --json cannot share standard output. Give --csv a file, or leave one out.")
    export, outline = history_csv.Export(), Outline()

    def on_point(point: "Point") -> None:
        if csv_file is not None:
            export.add(point)
        if not as_json:
            outline(point)

    with progress_display() as progress:
        trends = read_history(op, workloads, on_point, progress)
        if csv_file not in (None, "-"):
            progress(f"writing {csv_file}")
            write_report(Path(str(csv_file)), export.parts(trends), history_csv.MARK)
    for part in export.parts(trends) if csv_file == "-" else ():
        click.echo(part.encode(), nl=False)
    if as_json:
        # A year's export is tens of megabytes, and indenting it would double that.
        click.echo(msgspec.json.encode(trends))
    elif csv_file is None:
        from forgekernel.report.history import print_history

        print_history(op, trends)
    elif csv_file != "-" or not trends.series:
        rows = sum(len(each.points) for each in trends.series)
        outcome = f"Wrote {csv_file}: {rows:,} results." if rows else f"There is no history of {op} yet, so no rows."
        click.echo(outcome, err=True)
    return 0
