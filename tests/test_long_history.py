"""Commands keep only part of a long history in memory, and must report the same as from all of it."""

import random
import shutil

import pytest
from msgspec.structs import replace
from support import forge

from benchmarks.simulation.series import simulate
from forgekernel import load_trends
from forgekernel.history import store
from forgekernel.report import page
from forgekernel.report.history_csv import Export


@pytest.fixture
def history(workspace):
    """The files are out of order, one is there twice, and the last night has two jobs at the same moment."""
    points, folder = simulate(6, 40), workspace / "history"
    again = [replace(each, id=f"{each.id}-again", reading=points[0].reading) for each in points[-6:]]
    store.write(folder, points + again)
    files = store.files_of(folder, "simulated")
    shutil.copy(files[-1], folder / "simulated" / "copy.jsonl")
    for number, file in enumerate(random.Random(0).sample(files, len(files))):
        file.rename(file.with_name(f"{number}.jsonl"))
    return folder


def test_the_page_and_the_export_are_those_of_the_whole_records(workspace, history):
    whole, export = load_trends(workspace=workspace), Export()
    points = [point for series in whole.series for point in series.points]
    assert len(points) == 246 and all(each.reading and each.job for each in points)
    forge(workspace, "report", expect=0)
    assert (workspace / "report.html").read_text() == page.render(None, whole)
    for point in points:
        export.add(point)
    assert forge(workspace, "simulated", "history", "--csv", expect=0).out == "".join(export.parts(whole))


def test_json_has_every_reading_beside_an_export(workspace, history):
    found = forge(workspace, "simulated", "history", "--csv", "all.csv", "--json", expect=0).json
    assert all("reading" in point for series in found["series"] for point in series["points"])
    assert len((workspace / "all.csv").read_text().splitlines()) == 247


def test_a_history_over_the_limit_is_refused_before_it_is_read(workspace, history):
    (history / "simulated" / "0.jsonl").write_text("damaged")
    (workspace / "forge.toml").write_text("history_limit_gb = 0.0001")
    error = forge(workspace, "report", expect=2).err
    assert "over the limit of 0.0001 GB" in error and "raise `history_limit_gb`" in error
