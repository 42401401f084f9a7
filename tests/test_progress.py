"""What a command shows while the user waits."""

import threading

from forgekernel import Options, durations, measure_script_baseline
from forgekernel.report import progress
from forgekernel.workspace import Workspace


def test_a_log_shows_a_stage_that_says_nothing_more(monkeypatch):
    lines, written = [], threading.Event()

    class Log:
        def isatty(self):
            return False

        def write(self, text):
            lines.append(text)

        def flush(self):
            if "waiting for the queue" in "".join(lines):
                written.set()

    monkeypatch.setattr(progress, "_LOG_INTERVAL_S", 0.01)
    monkeypatch.setattr("sys.stderr", Log())
    with progress.progress_display() as show:
        show("waiting for the queue")
        assert written.wait(30)


def test_a_job_that_has_run_before_shows_how_long_it_takes(workspace):
    def stages_of(command):
        stages = []
        options = Options(workspace=workspace, progress=stages.append)
        measure_script_baseline("script", command, repeat=1, force=True, read_ncu=False, options=options)
        return stages

    known = "echo 2.5 ms"
    durations.record(Workspace(workspace), durations.Work("script", "local", durations.script_kind(known)), 41.2)
    (workspace / "operators" / "script").mkdir(parents=True)
    assert any("(about 42 s)" in each for each in stages_of(known))
    assert not any("about" in each for each in stages_of("echo 3.5 ms"))
