"""Define `forge doctor`, which diagnoses a host's environment and installs missing libraries."""

import sys
from typing import TYPE_CHECKING, Any

import click

from forgekernel.cli.shared import forbid, json_option, print_json, running
from forgekernel.util.limits import INSTALL_LIMIT_S, REFERENCE_LIMIT_S

if TYPE_CHECKING:
    from forgekernel.doctor.records import Diagnosis


@click.command("doctor")
@click.argument("ops", nargs=-1, metavar="[OP]...")
@click.option("--fix", is_flag=True, help="Show what would be installed, ask, and install it.")
@click.option("--yes", is_flag=True, help="With --fix: do not ask.")
@click.option("--dry-run", is_flag=True, help="With --fix: show the plan, and install nothing.")
@click.option("--backend", default="local", metavar="NAME", help="The machine to check: a backend named in forge.toml.")
@click.option(
    "--timeout",
    type=float,
    default=REFERENCE_LIMIT_S,
    metavar="SECONDS",
    help="The time limit for trying each reference.",
)
@click.option(
    "--install-timeout", type=float, default=INSTALL_LIMIT_S, metavar="SECONDS", help="The time limit for each install."
)
@json_option
def command(ops: tuple[str, ...], **flags: Any) -> int:
    """Check which references run here, and how to fix the rest.

    With no OP, it checks every operator. Exit status 1 means that something needs fixing.
    """
    import msgspec

    from forgekernel.report import doctor as report
    from forgekernel.workflows.common.context import require_positive
    from forgekernel.workflows.doctor.diagnose import diagnose
    from forgekernel.workflows.doctor.fix import fix

    def examine() -> "Diagnosis":
        with running(flags["backend"], flags["timeout"]) as options:
            diagnosis = diagnose(ops, limit_s=flags["timeout"], options=options)
        if not flags["as_json"]:
            report.print_diagnosis(diagnosis)
        return diagnosis

    if not flags["fix"]:
        forbid("without --fix", "yes", "dry_run", "install_timeout")
    require_positive("--install-timeout", flags["install_timeout"])
    diagnosis, repair = examine(), None
    if flags["fix"] and diagnosis.plan:
        report.print_plan(diagnosis)
        if _agreed(flags["yes"], flags["dry_run"]):
            with running(flags["backend"], flags["install_timeout"]) as options:
                repair = fix(diagnosis, limit_s=flags["install_timeout"], options=options)
            report.print_repair(repair)
            diagnosis = examine()
    if flags["as_json"]:
        print_json(msgspec.structs.asdict(diagnosis) | {"fix": repair})
    botched = repair and (repair.torch_changed or any(each.status != "installed" for each in repair.installs))
    return 0 if diagnosis.healthy and not botched else 1


def _agreed(yes: bool, dry_run: bool) -> bool:
    if dry_run:
        why = "this is a dry run"
    elif yes:
        return True
    elif not (sys.stdin and sys.stdin.isatty()):
        why = "there is no terminal to ask at. Add --yes to agree to the plan"
    else:
        # click's own prompt writes a space to standard output, which --json keeps for the object.
        click.echo("Install? [y/N] ", nl=False, err=True)
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return True
        why = "you declined"
    click.echo(f"Nothing was installed: {why}.", err=True)
    return False
