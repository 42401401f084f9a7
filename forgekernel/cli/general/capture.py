"""Define `forge capture`, which shows where the time of a training step goes."""

from pathlib import Path
from typing import Any

import click

from forgekernel.cli.shared import print_json, running, training_options


@click.command("capture", context_settings={"allow_interspersed_args": False})
@click.option("--out", metavar="DIR", help="The folder for capture.html and capture.json.  [default: .forge/capture]")
@click.option(
    "--site", "sites", multiple=True, metavar="PATH", help="One more function, by import path; may be repeated."
)
@training_options
def command(training: tuple[str, ...], out: str | None, sites: tuple[str, ...], **flags: Any) -> int:
    """Rank the sites of a training step, and say what a library or a kernel would save.

    It records the first step of the command and runs that step again. The script goes no further.
    """
    from forgekernel.report import capture as report
    from forgekernel.workflows.training.capture import capture
    from forgekernel.workspace import Workspace, expanded

    folder = Path(expanded(out)) if out else Workspace.find().state_folder("capture")
    report.ensure_writable(folder)
    with running(flags["backend"], flags["timeout"]) as options:
        captured = capture(training, sites=sites, options=options)
    page = report.write_files(captured, folder)
    if flags["as_json"]:
        print_json(captured)
    else:
        report.print_capture(captured, page)
    return 0
