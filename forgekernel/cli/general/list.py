"""Define `forge list`, which lists the operators."""

import click

from forgekernel.cli.shared import json_option, print_json


@click.command("list")
@json_option
def command(as_json: bool) -> int:
    """List the operators: workloads, references and baselines."""
    from forgekernel.workflows.catalogue import list_operators

    catalogue = list_operators()
    if as_json:
        print_json(catalogue)
    else:
        from forgekernel.report.catalogue import print_catalogue

        print_catalogue(catalogue)
    return 0
