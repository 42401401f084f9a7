"""Define `forge step`, which gates a whole training step with some of its sites replaced."""

from typing import Any

import click

from forgekernel.cli.shared import print_json, running, training_options
from forgekernel.errors import UsageError


def _pairs(flag: str, form: str, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        name, _, location = (each.strip() for each in value.partition("="))
        if not (name and location):
            raise UsageError(f"{flag} takes {form}, not {value!r}.")
        if name in pairs:
            raise UsageError(f"{flag} names {name} twice. Keep one.")
        pairs[name] = location
    return pairs


@click.command("step", context_settings={"allow_interspersed_args": False})
@click.option("--swap", multiple=True, metavar="PATH=FILE:NAME", help="Replace a site by a function of its signature.")
@click.option("--use", multiple=True, metavar="OP=FILE", help="Use a kernel or a reference wherever its card matches.")
@click.option("--min-speedup", type=float, default=0.98, metavar="X", help="The required speed-up, by wall time.")
@click.option("--seconds", type=float, help="Time for this long.  [default: until the verdict is sure, or for 60 s]")
@training_options
def command(training: tuple[str, ...], swap: tuple[str, ...], use: tuple[str, ...], **flags: Any) -> int:
    """Is a training step still right with these replacements, and is it faster?

    It records the first step of the command and runs that step again. The script goes no further.
    """
    from forgekernel.report.step import print_step
    from forgekernel.workflows.training.step import gate_step

    swaps, uses = _pairs("--swap", "PATH=FILE:NAME", swap), _pairs("--use", "OP=FILE", use)
    with running(flags["backend"], flags["timeout"]) as options:
        terms = {"min_speedup": flags["min_speedup"], "seconds": flags["seconds"]}
        result = gate_step(training, swaps=swaps, uses=uses, **terms, options=options)
    if flags["as_json"]:
        print_json(result)
    else:
        print_step(result)
    return result.exit_code
