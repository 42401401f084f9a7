"""`forge report` and `forge <op> history`."""

import csv
import io

import nights
import pytest
from msgspec.structs import replace
from support import forge

from forgekernel.history import store
from forgekernel.history.frame import frame_of
from forgekernel.history.records import Acceptance
from forgekernel.report.history import print_history, sparkline
from forgekernel.report.history_csv import Export
from forgekernel.report.night import print_night
from forgekernel.workspace import Workspace


@pytest.fixture
def points(workspace):
    kept = [point for series in nights.two_nights()[1].series for point in series.points]
    store.write(Workspace(workspace).history_folder(), kept)
    return kept


def test_history_shows_an_operators_trends_and_exports_them(workspace, points):
    shown = forge(workspace, "cross_entropy", "history", expect=0).out
    for fact in ("1.200×", "1.195 to 1.205", "RED: ", "takes 3.0% longer on 2026-03-02", "111111111111 → 222222222222"):
        assert fact in shown
    assert "gdn.py" not in shown
    data = forge(workspace, "cross_entropy", "history", "--json", "--csv", "out/ce.csv", expect=0).json
    assert (data["schema_version"], data["findings"][0]["subject"]) == (1, "kernels/ce.py")
    rows = list(csv.DictReader(io.StringIO((workspace / "out" / "ce.csv").read_text())))
    assert [float(row["speedup"]) for row in rows] == [each["speedup"] for each in data["series"][0]["points"]]
    assert [row["change_cause"] for row in rows] == ["", "kernel", ""]
    assert float(rows[1]["change_size"]) == pytest.approx(0.03)
    assert set(frame_of([]).columns) - set(rows[0]) == {"series"}
    assert (rows[0]["graph_ms"], rows[0]["driver"], rows[0]["backend"]) == ("", "580.178.04", "local")
    piped = forge(workspace, "gated_delta_rule", "history", "--workload", "t8k", "--csv", expect=0).out
    assert [row["workload"] for row in csv.DictReader(io.StringIO(piped))] == ["t8k", "t8k"]


def test_report_makes_the_page_from_history_and_shows_an_acceptance(workspace, points):
    data = forge(workspace, "report", "--json", expect=0).json
    assert (data["schema_version"], data["series"], data["findings"][0]["red"]) == (1, 3, True)
    assert data["path"] == str(workspace / "report.html")
    assert "<title>Red" in (workspace / "report.html").read_text()
    red = next(each for each in points if each.red)
    accepted = Acceptance(id="a", created=red.created, key=red.key, run=red.run, reason="Sums in fp32 now.")
    store.write(Workspace(workspace).history_folder(), [accepted])
    assert "Green" in forge(workspace, "report", "--out", ".", expect=0).out
    text = (workspace / "report.html").read_text()
    assert "Sums in fp32 now." in text
    assert "red: slower" not in text


def test_an_empty_history_is_said_plainly(workspace):
    assert "There is no history of demo yet" in forge(workspace, "demo", "history", expect=0).out
    assert forge(workspace, "demo", "history", "--json", expect=0).json["series"] == []
    assert "There is no history yet" in forge(workspace, "report", expect=0).out
    assert "History has no results yet" in (workspace / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report", "--out", "kernel.py"], "is not a report of forge"),
        (["report", "--out", "kernel.py/page.html"], "Cannot write"),
        (["demo", "history", "--csv", "kernel.py"], "is not a report of forge"),
        (["demo", "history", "--csv"], "cannot share standard output"),
        (["dmeo", "history"], "Did you mean 'demo'?"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(workspace, arguments, cause):
    (workspace / "kernel.py").write_text("work")
    assert cause in forge(workspace, *arguments, "--json", expect=2).json["error"]
    assert (workspace / "kernel.py").read_text() == "work"


def test_a_nightly_refuses_a_folder_with_someone_elses_summary(workspace):
    (workspace / "summary.md").write_text("My notes.")
    assert "is not a report of forge" in forge(workspace, "nightly", "rope", "--out", ".", expect=2).err
    assert (workspace / "summary.md").read_text() == "My notes."


def test_hostile_names_are_no_formulas_and_no_terminal_codes(capsys):
    _, trends = nights.hostile()
    export = Export()
    for point in (point for series in trends.series for point in series.points):
        export.add(point)
    header, *rows = csv.reader(io.StringIO("".join(export.parts(trends))))
    assert len(set(header)) == len(header)
    assert [len(row) for row in rows] == [len(header)] * 7
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(("=", "+", "-", "@"))]
    assert rows[0][header.index("accepted")].startswith("'=cmd|")
    print_history("demo", trends)
    shown = capsys.readouterr().out
    assert "[l](x) **b**" in shown
    assert not set("\x00\x07\x1b\r\u202e") & set(shown)


def test_a_sparkline_falls_with_a_step_and_is_flat_without():
    stepped, flat, _ = nights.two_nights()[1].series
    assert (sparkline(stepped), sparkline(flat)) == ("▇▂", "▅▅")


@pytest.mark.parametrize(
    ("red", "other", "status"),
    [
        ("slower", {}, "passed"),
        ("slower", {"passed": False, "verdict": "inconclusive"}, "inconclusive"),
        ("wrong", {}, "red"),
    ],
)
def test_a_red_gates_other_workload_is_called_passed_only_if_it_is(capsys, red, other, status):
    gate = nights.gate_of("gated_delta_rule", "gdn.py", {"t8k": 1.05, "t256": 0.97}, 1)
    points = [replace(gate.points[0], red=red), replace(gate.points[1], **other)]
    print_night(nights.night_of([replace(gate, status="red", points=points)], status="red")[0], "out")
    row = next(line for line in capsys.readouterr().out.splitlines() if "t256" in line)
    assert row.split()[5] == status


def test_a_red_gate_of_which_no_finding_speaks_gives_its_reason(capsys):
    print_night(nights.night_of([nights.unmeasured("red", "dq is off.")], status="red")[0], "out")
    assert "red: rope red.py: dq is off." in capsys.readouterr().out
