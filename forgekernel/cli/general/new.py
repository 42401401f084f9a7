"""Define `forge new`, which creates an operator from the template."""

import click

from forgekernel.cli.shared import json_option, print_json


@click.command("new")
@click.argument("op")
@json_option
def command(op: str, as_json: bool) -> int:
    """Create operators/OP/ from a small working example."""
    from forgekernel.workflows.scaffold import new_operator

    made = new_operator(op)
    if as_json:
        print_json(made)
    else:
        from forgekernel.report.catalogue import print_new

        print_new(made)
    return 0
