"""Define `forge new`, which creates an operator from the template or from another project's problem."""

import click

from forgekernel.cli.shared import json_option, print_json


@click.command("new")
@click.argument("op")
@click.option(
    "--from",
    "source",
    metavar="PATH",
    help="A captured site, a KernelBench problem, or a SOL-ExecBench or FlashInfer-Bench definition. It is run.",
)
@json_option
def command(op: str, source: str | None, as_json: bool) -> int:
    """Create operators/OP/ from a small working example, or from a problem that you have."""
    from forgekernel.workflows.scaffold import new_operator

    made = new_operator(op, source=source)
    if as_json:
        print_json(made)
    else:
        from forgekernel.report.catalogue import print_new

        print_new(made)
    return 0
