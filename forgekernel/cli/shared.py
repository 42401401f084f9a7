"""Define the options and output that commands share. Imports wait until a command runs, to keep `--help` quick."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

import forgekernel
from forgekernel.errors import UsageError
from forgekernel.report.text import without_controls
from forgekernel.util.limits import DEFAULT_TIMEOUT_S

if TYPE_CHECKING:
    from forgekernel import Options
    from forgekernel.history.records import Point, Trends

F = TypeVar("F", bound=Callable[..., Any])

DERIVING = ("param", "sweep", "dtype", "no_grad")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
backend_option = click.option(
    "--backend", default="local", metavar="NAME", help="Where to run: a backend named in forge.toml."
)
timeout_option = click.option(
    "--timeout", type=float, default=DEFAULT_TIMEOUT_S, metavar="SECONDS", help="The time limit for each job."
)


def _with_derived_workloads(command: F) -> F:
    """Turn the flags that change workloads into the names of such workloads."""

    @functools.wraps(command)
    def derive(*arguments: object, **flags: Any) -> object:
        changes = [flags.pop(name) for name in DERIVING]
        if any(changes):
            from forgekernel.cards.ad_hoc import names_from_flags

            flags["workloads"] = names_from_flags(flags["workloads"], *changes)
        return command(*arguments, **flags)

    return cast(F, derive)


def job_options(command: F) -> F:
    command = _with_derived_workloads(command)
    for option in (
        json_option,
        click.option("--dry-run", is_flag=True, help="Say what would run, and run nothing."),
        timeout_option,
        backend_option,
        click.option("--no-grad", multiple=True, metavar="INPUT", help="Freeze this input; may be repeated."),
        click.option("--dtype", metavar="NAME", help="bfloat16, float16 or float32.  [default: the workload's]"),
        click.option(
            "--sweep", multiple=True, metavar="NAME=A,B,C", help="One workload for each value; several sweeps multiply."
        ),
        click.option("--param", multiple=True, metavar="NAME=VALUE", help="Change a parameter; may be repeated."),
        click.option(
            "--workload",
            "workloads",
            multiple=True,
            metavar="NAME",
            help="A name or a pattern; may be repeated.  [default: the GPU workloads, or with no GPU the CPU ones]",
        ),
    ):
        command = option(command)
    return command


def training_options(command: F) -> F:
    training = click.argument("training", nargs=-1, required=True, metavar="-- COMMAND...")
    for option in (training, json_option, timeout_option, backend_option):
        command = option(command)
    return command


def script_options(command: F) -> F:
    for option in (
        click.option("--unit", metavar="U", help="The unit of a time that a script prints without one: s, ms, us, ns."),
        click.option("--select", metavar="PATH", help="Which time to use if a script prints several."),
        click.option("--hardware", metavar="H", help="The hardware that a script measures.  [default: this machine's]"),
        click.option("--shape", metavar="S", help="A label for the problem size that a script measures."),
    ):
        command = option(command)
    return command


def forbid(mode: str, *names: str) -> None:
    """Reject flags that have no effect in this mode, so that nobody believes they had one."""
    context = click.get_current_context()
    names += DERIVING if "workloads" in names else ()
    for parameter in context.command.params:
        if (
            parameter.name in names
            and context.get_parameter_source(parameter.name) != click.core.ParameterSource.DEFAULT
        ):
            raise UsageError(f"{parameter.opts[0]} has no meaning {mode}. Leave it out.")


@contextlib.contextmanager
def running(backend: str, timeout: float) -> Iterator["Options"]:
    from forgekernel.report.progress import progress_display

    with progress_display() as progress:
        yield forgekernel.Options(backend=backend, timeout_s=timeout, progress=progress)


def read_history(
    op: str | None, workloads: Sequence[str], on_point: Callable[["Point"], None], progress: Callable[[str], None]
) -> "Trends":
    from forgekernel.workflows.history.load import read_trends
    from forgekernel.workspace import Workspace

    gc.disable()  # the records hold no cycles, and each search for them would walk all of history
    progress("reading and analysing history")
    return read_trends(Workspace.find(), op, workloads, on_point)


def print_json(record: object) -> None:
    import msgspec

    click.echo(without_controls(msgspec.json.format(msgspec.json.encode(record), indent=1)))


def print_plan(op: str, verb: str, flags: dict[str, Any]) -> int:
    from forgekernel.report.terminal import console, print_notes, say
    from forgekernel.workflows.dry_run import plan

    planned = plan(op, verb, flags, forgekernel.Options(backend=flags["backend"], timeout_s=flags["timeout"]))
    if flags["as_json"]:
        print_json({"dry_run": True} | planned)
        return 0
    out = console()
    say(out, "Dry run: nothing was measured or written.")
    for key, value in planned.items():
        if value and key != "notes" and not key.startswith("estimate"):
            say(out, f"  {key}: {', '.join(value) if isinstance(value, list) else value}")
    if planned["estimate_s"] is not None:
        span = f"{planned['estimate_low_s']:.0f} to {planned['estimate_high_s']:.0f} s"
        say(out, f"  estimate: {planned['estimate_s']:.0f} s ({span}), from earlier runs, without any wait for a GPU")
    print_notes(out, planned["notes"])
    return 0
