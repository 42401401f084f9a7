"""Run the nightly's list, compare each result with its history, and write the reports whatever happens."""

import contextlib
import datetime
import traceback
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from forgekernel.errors import INTERRUPTED, ForgeError, NoMeasurementError, UsageError
from forgekernel.history.records import Trends
from forgekernel.history.store import new_run
from forgekernel.nightly import folder as out_folder
from forgekernel.nightly.plan import Entry, digest_of, entries_of
from forgekernel.nightly.records import Night
from forgekernel.workflows.common.context import Options, require_positive
from forgekernel.workflows.nightly.past import Past
from forgekernel.workflows.nightly.rounds import Rounds
from forgekernel.workspace import Workspace

_RED = 1


def run_nightly(out: Path | str, *, ops: Sequence[str] = (), options: Options | None = None) -> Night:
    """Run forge.toml's gates, or those of `ops`. An unfinished night in `out` is resumed if nothing has changed."""
    from forgekernel.report.nightly_files import ensure_reports_replaceable

    options, folder = options or Options(), Path(out).absolute()
    require_positive("--timeout", options.timeout_s)
    workspace = Workspace.find(options.workspace)
    with out_folder.held(folder):
        before = out_folder.read(folder)
        ensure_reports_replaceable(folder)
        try:
            entries = entries_of(workspace, options.backend, ops)
        except UsageError as error:
            if not out_folder.is_unfinished(before):
                failed = replace(_new_night(workspace, []), status="error", exit_code=2, notes=[str(error)])
                _write_files(replace(failed, finished=_now()), Trends(), folder)
            raise
        night = _resumed(before, _new_night(workspace, entries), entries)
        past = Past(workspace, night.id)

        def saved(number: int) -> None:
            # In this order, so that history never has a job that a resumed night would run again.
            with contextlib.suppress(ForgeError):  # the last save reports it
                out_folder.save(folder, night)
            past.keep([night.gates[number]])

        out_folder.save(folder, night)
        out_folder.remove_reports(folder)
        past.keep(night.gates)
        rounds = Rounds(night.id, entries, night.gates, past, options, saved)
        try:
            rounds.run()
            return _finish(_with_status(night, rounds.mistaken), past, folder)
        except KeyboardInterrupt:
            notes = [*night.notes, "It was interrupted. The same command resumes it."]
            _finish(replace(night, status="interrupted", exit_code=INTERRUPTED, notes=notes), past, folder)
            raise
        except Exception:
            # Left to Python, it would exit with 1, which means a regression.
            notes = [*night.notes, f"forge itself failed. {traceback.format_exc()}"]
            return _write_files(_spoilt(replace(_with_status(night, rounds.mistaken), notes=notes)), Trends(), folder)


def plan_nightly(*, ops: Sequence[str] = (), options: Options | None = None) -> Night:
    """What would run. Nothing is measured or written, and a gate that could not start has the status `error`."""
    options = options or Options()
    require_positive("--timeout", options.timeout_s)
    workspace = Workspace.find(options.workspace)
    entries = entries_of(workspace, options.backend, ops)
    night = _new_night(workspace, entries)
    Rounds(night.id, entries, night.gates, Past(workspace, night.id), options, lambda number: None).plan(dry_run=True)
    faulty = any(each.status == "error" for each in night.gates)
    idle = []
    if all(each.status == "skipped" for each in night.gates):
        idle.append("Every gate would be skipped, so the night would exit with 4.")
    return replace(night, status="planned", exit_code=UsageError.exit_code if faulty else 0, notes=idle)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def _new_night(workspace: Workspace, entries: Sequence[Entry]) -> Night:
    started, commit = _now(), workspace.commit()
    gates, plan = [each.run for each in entries], digest_of(entries, commit)
    return Night(id=new_run(started), started=started, commit=commit, status="running", gates=gates, plan=plan)


def _resumed(before: Night | None, new: Night, entries: Sequence[Entry]) -> Night:
    """Gates that ended in an error start again."""
    if before is None or before.status not in ("running", "interrupted"):
        return new
    if before.plan != new.plan or not out_folder.is_unfinished(before):
        note = (
            f"The unfinished night {before.id} was not resumed: it is too old, or the list or its files have changed."
        )
        return replace(new, notes=[note])
    gates = [entry.run if run.status == "error" else run for run, entry in zip(before.gates, entries, strict=True)]
    return replace(new, id=before.id, started=before.started, gates=gates, resumed=True)


def _with_status(night: Night, mistaken: set[int]) -> Night:
    """A confirmed regression outranks any error, which could otherwise hide it."""
    statuses = {each.status for each in night.gates}
    errors = {number for number, run in enumerate(night.gates) if run.status == "error"}
    night = replace(night, finished=_now())
    if "red" in statuses:
        return replace(night, status="red", exit_code=_RED)
    if errors and errors <= mistaken:
        return replace(night, status="error", exit_code=UsageError.exit_code)
    if errors or "pending" in statuses or statuses == {"skipped"}:
        idle = ["Every gate was skipped, so nothing was measured."] if statuses == {"skipped"} else []
        return replace(night, status="error", exit_code=NoMeasurementError.exit_code, notes=night.notes + idle)
    return replace(night, status="green", passed=True, exit_code=0)


def _finish(night: Night, past: Past, folder: Path) -> Night:
    # Without history, every later night would be green whatever its speed.
    night = night if past.keep(night.gates) else _spoilt(night)
    trends, findings = past.trends(night.gates)
    notes = list(dict.fromkeys(night.notes + past.notes))
    return _write_files(replace(night, findings=findings, notes=notes), trends, folder)


def _spoilt(night: Night) -> Night:
    """A night that has not done all its work is not green, and one that is red stays so."""
    return (
        replace(night, status="error", passed=False, exit_code=NoMeasurementError.exit_code) if night.passed else night
    )


def _write_files(night: Night, trends: Trends, folder: Path) -> Night:
    from forgekernel.report.nightly_files import write_reports

    try:
        out_folder.save(folder, night)
        write_reports(night, trends, folder)
    except Exception as error:
        cause = error if isinstance(error, ForgeError | OSError) else traceback.format_exc()
        night = _spoilt(replace(night, notes=[*night.notes, f"The files in {folder} are incomplete. {cause}"]))
        with contextlib.suppress(ForgeError):
            out_folder.save(folder, night)
    return night
