"""The benchmark's report, on its committed run."""

import msgspec
from support import ROOT

from benchmarks.side_by_side import tables
from benchmarks.side_by_side.records import Run


def test_the_manual_shows_the_tables_of_the_committed_run():
    run = msgspec.json.decode((ROOT / "benchmarks" / "side_by_side" / "h100.json").read_bytes(), type=Run)
    shown = [part for part in tables.render(run).split("\n\n") if part.startswith("|")]
    assert len(shown) == 5
    assert [table for table in shown if table not in (ROOT / "docs" / "internals" / "timers.md").read_text()] == []
