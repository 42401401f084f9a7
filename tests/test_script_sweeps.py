"""All points of a printed sweep are archived and gated at once, also by the nightly."""

import json

import pytest
from support import forge, printing

from forgekernel.readers import UnreadableError, read_output


def sweep(backend, *times):
    return "\n".join(json.dumps({"backend": backend, "seq": 512 << at, "ms": ms}) for at, ms in enumerate(times))


@pytest.fixture
def archived(workspace):
    command = printing(sweep("flash", 1.0, 4.0))
    assert "--all-points" in forge(workspace, "demo", "baseline", "--ref-cmd", command, expect=4).err
    record = forge(workspace, "demo", "baseline", "--ref-cmd", command, "--all-points", "--json", expect=0).json
    assert (record["ms"], record["workload_ms"]) == (2.0, {"seq=512": 1.0, "seq=1024": 4.0})
    return workspace


@pytest.mark.parametrize(
    "text",
    [
        f"{sweep('torch', 3, 4)}\n{sweep('flash', 1, 9)}",
        "seq,flash (ms),torch (ms)\n512,1.0,3.0\n1024,9.0,4.0",
        "Results\n\nseq;flash (ms);torch (ms)\n\n512;1,0;3,0\n1024;9,0;4,0\n",
        "seq=512 flash: 1.0 ms\nseq=512 torch: 3.0 ms\nseq=1024 flash: 9.0 ms\nseq=1024 torch: 4.0 ms",
    ],
)
def test_each_point_takes_its_fastest_backend_or_the_selected_one(text):
    reading = read_output(text.encode(), all_points=True)
    assert (reading.workload_ms, reading.ms) == ({"seq=512": 1, "seq=1024": 4}, pytest.approx(2))
    chosen = [read_output(text.encode(), select=each, all_points=True) for each in reading.rivals]
    assert sorted(list(each.workload_ms.values()) for each in chosen) == [[1, 9], [3, 4]]
    assert not any(each.rivals for each in chosen)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (sweep("flash", 1, float("nan")), "cannot be used"),
        ("iteration 1: 1.0 ms\niteration 2: 1.1 ms", "single iterations"),
        ('{"gpu": "H100", "ms": 1}\n{"gpu": "A100", "ms": 2}', "more than one GPU"),
    ],
)
def test_what_is_no_whole_sweep_is_refused(text, words):
    with pytest.raises(UnreadableError, match=words):
        read_output(text.encode(), all_points=True)


def test_one_slow_point_fails_the_gate_and_a_missing_one_is_refused(archived):
    result = forge(archived, "demo", "gate", "--cmd", printing(sweep("ours", 0.25, 5.0)), "--json", expect=1).json
    assert [(each["name"], each["verdict"]) for each in result["workloads"]] == [
        ("seq=512", "faster"),
        ("seq=1024", "slower"),
    ]
    assert "its workloads are" in forge(archived, "demo", "gate", "--cmd", printing(sweep("ours", 0.25)), expect=3).err


@pytest.mark.slow
def test_the_nightly_gates_a_script_and_confirms_a_failure(archived):
    (archived / "forge.toml").write_text('[[nightly.gates]]\nop = "demo"\ncmd = "cat times.txt"')
    forge(archived, "nightly", "--dry-run", expect=0)
    for times, code, jobs in (((0.5, 2.0), 0, 1), ((0.5, 5.0), 1, 2)):
        (archived / "times.txt").write_text(sweep("ours", *times))
        (gate,) = forge(archived, "nightly", "--out", "out", "--json", expect=code).json["gates"]
        assert gate["workloads"] == ["geomean", "seq=512", "seq=1024"]
        assert len(gate["results"]) >= jobs
    assert {each["key"]["workload"] for each in gate["points"] if each.get("red")} - {"geomean"} == {"seq=1024"}
    (archived / "times.txt").unlink()
    forge(archived, "nightly", "--out", "out", expect=4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "needs a `candidate`, a `cmd` or a `step`"),
        ('cmd = "a"\ncandidate = "b.py"', "and only one of them"),
        ('cmd = "a"\nworkloads = ["b"]', "`workloads` is only for"),
        ('candidate = "b.py"\nselect = "a"', "`select` is only for"),
    ],
)
def test_an_entry_that_mixes_the_two_kinds_is_a_mistake(workspace, keys, words):
    (workspace / "forge.toml").write_text(f'[[nightly.gates]]\nop = "demo"\n{keys}')
    assert words in forge(workspace, "nightly", "--dry-run", expect=2).err


def test_show_with_another_shape_does_not_advise_measuring(archived):
    shown = forge(archived, "demo", "baseline", "--show", "--shape", "other", expect=1).out
    assert "Choose one of those below" in shown
    assert "--" not in shown


def test_a_mistyped_backend_is_answered_with_those_of_the_whole_sweep():
    table = b"seq,flash (ms),cudnn (ms)\n512,1.0,1.5\n1024,2.0,2.5\n"
    with pytest.raises(UnreadableError, match=r"matches 'flsh'\. Select one of: flash_ms, cudnn_ms\.$"):
        read_output(table, select="flsh", all_points=True)
    assert list(read_output(table, select="cudnn_ms", all_points=True).workload_ms.values()) == [1.5, 2.5]
