"""The `forge` command. It parses arguments, calls a workflow and renders the record that comes back."""

import atexit
import gc
import json
import os
import signal
import sys
from typing import NoReturn

import click

from forgekernel import invocation
from forgekernel.cli import general
from forgekernel.cli.accept import accept
from forgekernel.cli.baseline import baseline
from forgekernel.cli.candidates import bisect, check, compare, gate, profile, watch
from forgekernel.cli.history import history
from forgekernel.errors import INTERRUPTED, ForgeError, NoMeasurementError, UsageError
from forgekernel.report.text import VisibleStream, visible

_COMMANDS = {"baseline": baseline, "check": check, "gate": gate, "compare": compare, "watch": watch}
_COMMANDS |= {"profile": profile, "bisect": bisect, "history": history, "accept": accept}
_NEWER = ("capture", "step")


def _operator_names() -> list[str]:
    from forgekernel.workspace import Workspace

    return Workspace.find().operator_names()


class _Operator(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in general.names():
            raise UsageError(f"`{cmd_name}` belongs to no one operator, so it comes first: forge {cmd_name} --help.")
        return super().get_command(ctx, cmd_name)


class _Operators(click.Group):
    """Any word is an operator, and the workflow says whether it exists."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        # An operator may be older than the command of the same name.
        if cmd_name in general.names() and not (cmd_name in _NEWER and cmd_name in _operator_names()):
            return general.load(cmd_name)
        if cmd_name in _COMMANDS and cmd_name not in _operator_names():
            raise UsageError(f"The operator comes first: forge <op> {cmd_name}. `forge --help` lists the operators.")
        ctx.obj = cmd_name
        return _Operator(cmd_name, _COMMANDS, help=f"Measure, check and gate kernels of the operator {cmd_name}.")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            commands = {f"OP {name}": each for name, each in _COMMANDS.items()}
            commands |= {name: general.load(name) for name in general.names()}
            formatter.write_dl([(name, each.get_short_help_str(70)) for name, each in commands.items()])
        with formatter.section("Operators"):
            formatter.write_text(", ".join(_operator_names()))


@click.group(
    cls=_Operators,
    subcommand_metavar="OP COMMAND [ARGS]...",
    context_settings={"show_default": True, "help_option_names": ["--help", "-h"]},
)
@click.version_option(package_name="forgekernel-bench")
def forge() -> None:
    """Is this training kernel correct, and faster than the best library?

    Exit status: 0 passed, 1 failed, 2 wrong usage, 3 refused, 4 no usable measurement, 5 inconclusive.
    """


def _fail(message: str, code: int, arguments: list[str], kind: str | None = None, so_far: object = None) -> NoReturn:
    if "--json" in arguments:
        import msgspec

        report: dict[str, object] = {"error": message, "exit_code": code} | ({"failure_kind": kind} if kind else {})
        # Under `jobs collect`, it is the command that was taken up again.
        words = current.arguments if (current := invocation.current()) else []
        if words[1:2] in (["gate"], ["check"]) or words[:1] == ["step"]:
            report |= {"passed": False, "verdict": "error", "reasons": [message], "workloads": []}
            report |= dict.fromkeys(("speedup", "speedup_low", "speedup_high"))
        click.echo(json.dumps((msgspec.to_builtins(so_far) or {}) | report))
    click.echo(f"forge: {visible(message)}", err=True)
    sys.exit(code)


def _message_of(error: click.ClickException) -> str:
    """click counts the leading dashes as likeness, and so suggests flags that have little else in common."""
    if not isinstance(error, click.NoSuchOption):
        return error.format_message()
    import difflib

    flags = {flag.lstrip("-"): flag for flag in error.possibilities or ()}
    close = difflib.get_close_matches(error.option_name.lstrip("-"), flags)
    return click.NoSuchOption(error.option_name, possibilities=[flags[name] for name in close]).format_message()


def main() -> None:
    # A short command makes little garbage, and would spend a tenth of its time looking for it, most of that at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # As an interrupt, so that the job's processes are ended on the way out. A closed terminal leaves the job running.
    if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.stdout, sys.stderr = VisibleStream(sys.stdout), VisibleStream(sys.stderr)
    arguments = sys.argv[1:]
    invocation.begin(invocation.Invocation(arguments))
    try:
        for argument in arguments:
            if os.fsencode(argument).decode(errors="replace") != argument:
                raise UsageError(f"The argument {argument!r} is not UTF-8, so it could not be archived. Retype it.")
        sys.exit(forge.main(arguments, prog_name="forge", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        hint = f" See `{context.command_path} --help`." if context else ""
        _fail(_message_of(error) + hint, error.exit_code, arguments)
    except click.Abort:
        _fail("Interrupted. The job's processes were ended.", INTERRUPTED, arguments)
    except ForgeError as error:
        _fail(str(error), error.exit_code, arguments, getattr(error, "kind", None), error.so_far)
    except Exception as error:
        # Left to Python, it would exit with 1, which means that the kernel failed.
        sys.excepthook(type(error), error, error.__traceback__)
        message = f"A fault of forge's own, and no verdict: {error!r}. Please report it, with the traceback."
        _fail(message, NoMeasurementError.exit_code, arguments)
