"""Define `forge warmup`, which builds or loads a cache of compiled kernels."""

import click

from forgekernel.cli.shared import forbid, job_options, print_json, running
from forgekernel.errors import UsageError


@click.command("warmup")
@click.argument("ops", nargs=-1, metavar="[OP]...")
@click.option("--out", metavar="FILE", help="Compile and autotune the references, and write the cache here.")
@click.option("--arch", metavar="X.Y", help="Refuse unless the GPU has this compute capability.  [default: the GPU's]")
@click.option("--ref", "references", multiple=True, metavar="NAME", help="Only this reference; may be repeated.")
@click.option("--no-verify", is_flag=True, help="Skip the test that reloads the new file and counts recompiles.")
@click.option("--load", metavar="FILE", help="Check this cache and unpack it. It holds code: load only what you trust.")
@click.option("--into", metavar="DIR", help="The folder to load into.  [default: Triton's and torch's own]")
@job_options
def command(
    ops: tuple[str, ...],
    out: str | None,
    arch: str | None,
    references: tuple[str, ...],
    no_verify: bool,
    load: str | None,
    into: str | None,
    workloads: tuple[str, ...],
    backend: str,
    timeout: float,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Compile the references into one portable file, or load one.

    With no OP, it compiles the references of every operator.
    """
    from forgekernel.report.warmup import print_loaded, print_warmup
    from forgekernel.workflows.warmup.commands import load_cache, warm_up

    if load is not None:
        forbid("with --load", "out", "arch", "references", "no_verify", "workloads")
        if ops:
            raise UsageError(f"--load takes the whole file, so {ops[0]!r} has no meaning. Leave it out.")
        with running(backend, timeout) as options:
            loaded = load_cache(load, into=into, dry_run=dry_run, options=options)
        (print_json if as_json else print_loaded)(loaded)
        return 0
    if out is None:
        raise UsageError("Give --out FILE to make a cache, or --load FILE to load one.")
    forbid("without --load", "into")
    with running(backend, timeout) as options:
        warmup = warm_up(
            ops,
            out=out,
            arch=arch,
            workloads=workloads,
            references=references,
            verify=not no_verify,
            dry_run=dry_run,
            options=options,
        )
    (print_json if as_json else print_warmup)(warmup)
    return 0
