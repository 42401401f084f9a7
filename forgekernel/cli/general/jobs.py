"""Define `forge jobs`, which lists, follows, cancels, collects and prunes jobs."""

import click

from forgekernel.cli.shared import forbid, json_option, print_json
from forgekernel.errors import INTERRUPTED, JobFailed
from forgekernel.util.limits import KEEP_JOBS_DAYS

_RECENT = 10
_all = click.option(
    "--all", "everything", is_flag=True, help=f"List every job, not only uncollected ones and the last {_RECENT}."
)
_backend = click.option("--backend", metavar="NAME", help="Only this backend's jobs.")


@click.group(invoke_without_command=True)
@_all
@_backend
@json_option
@click.pass_context
def command(context: click.Context, /, **flags: object) -> int | None:
    """List, follow, cancel and collect jobs.

    With no subcommand, it lists them. JOB is a job's id, or a unique prefix or suffix of it.
    """
    if context.invoked_subcommand is None:
        return int(context.invoke(list_, **flags))
    forbid(f"before `{context.invoked_subcommand}`", *flags)
    return None


@command.command("list")
@_all
@_backend
@json_option
def list_(everything: bool, backend: str | None, as_json: bool) -> int:
    """List the workspace's jobs, with their stage and their last progress."""
    from forgekernel.workflows.jobs.commands import list_fork_servers, list_jobs

    jobs = list_jobs(backend=backend)
    servers = list_fork_servers(jobs)
    if as_json:
        print_json({"schema_version": 1, "jobs": jobs, "fork_servers": servers})
    else:
        from forgekernel.report.jobs import print_fork_servers, print_jobs

        shown = [each for each in jobs[:-_RECENT] if everything or not each.collected] + jobs[-_RECENT:]
        print_jobs(shown, len(jobs) - len(shown))
        print_fork_servers(servers)
    return 0


@command.command()
@click.argument("job")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends. Ctrl-C leaves the job running.")
@json_option
def log(job: str, follow: bool, as_json: bool) -> int:
    """Print what a job's processes have printed."""
    from forgekernel.workflows.jobs.commands import job_log

    logs, current = dict[str, str](), None
    try:
        for name, text in job_log(job, follow=follow):
            if as_json:
                logs[name] = logs.get(name, "") + text
                continue
            if name != current:
                click.echo(f"--- {(current := name)}", err=True)
            click.echo(text, nl=False)
    except KeyboardInterrupt:
        return INTERRUPTED
    if as_json:
        print_json({"schema_version": 1, "job": job, "logs": logs})
    return 0


@command.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@json_option
def cancel(jobs: tuple[str, ...], as_json: bool) -> int:
    """End jobs and all their processes. The commands that sent them end too."""
    from forgekernel.workflows.jobs.commands import cancel_jobs

    statuses = cancel_jobs(jobs)
    if as_json:
        print_json({"schema_version": 1, "jobs": statuses})
    for each in () if as_json else statuses:
        click.echo(f"{each.id}: {'cancelled' if each.state == 'cancelled' else f'it had ended already, {each.state}'}.")
    return 0


@command.command()
@click.argument("job")
@json_option
@click.pass_context
def collect(context: click.Context, /, job: str, as_json: bool) -> int:
    """Resume an interrupted command, and give its output and its exit status.

    The jobs that it had sent are waited for and not run again. Those that it had yet to send are run now.
    """
    from forgekernel.workflows.jobs.commands import resume_command

    if (arguments := resume_command(job)) is None:
        return _collect_alone(job, as_json)
    arguments = [each for each in arguments if each != "--json"]
    if as_json:
        arguments.insert(arguments.index("--") if "--" in arguments else len(arguments), "--json")
    return int(context.find_root().command.main(arguments, prog_name="forge", standalone_mode=False) or 0)


def _collect_alone(job: str, as_json: bool) -> int:
    """Print the raw result of a job sent from Python. The program that would have turned it into a verdict is gone."""
    import msgspec

    from forgekernel.report.progress import progress_display
    from forgekernel.worker.protocol import version_1
    from forgekernel.workflows.common.failures import message_of
    from forgekernel.workflows.jobs.commands import await_job

    try:
        with progress_display() as progress:
            outcome = await_job(job, progress=progress)
    except KeyboardInterrupt:
        return INTERRUPTED
    if outcome.failure:
        raise JobFailed(message_of(outcome), kind=outcome.kind)
    stdout = b"".join(each.stdout for each in outcome.parts.values() or [outcome]).decode(errors="replace")
    if as_json or outcome.result is not None:
        result = version_1.with_earlier_keys(msgspec.to_builtins(outcome.result))
        print_json({"job": outcome.job_id, "origin": outcome.origin, "result": result, "stdout": stdout})
    else:
        click.echo(stdout, nl=False)
    return 0


@command.command()
@click.option("--days", type=float, default=KEEP_JOBS_DAYS, help="Remove ended jobs at least this many days old.")
@json_option
def prune(days: float, as_json: bool) -> int:
    """Remove old jobs and their logs now. It also happens by itself, once a day."""
    from forgekernel.workflows.jobs.commands import prune_jobs

    removed = prune_jobs(days=days)
    if as_json:
        print_json({"schema_version": 1, "removed": removed})
    else:
        click.echo(f"Removed {len(removed)} job(s).")
    return 0
