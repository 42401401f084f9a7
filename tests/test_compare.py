"""`compare` through the real command, and its ranking on given measurements."""

import re
from dataclasses import replace

import pytest
from support import forge

import forgekernel
from forgekernel.report.ranking import markdown
from forgekernel.submit import Origin
from forgekernel.worker.protocol.cards import Implementation, Side
from forgekernel.worker.protocol.gate import GateResult, SideResult
from forgekernel.worker.protocol.measurements import PairedTiming, RawReading, SpeedComparison, Windows
from forgekernel.worker.stats.intervals import Interval
from forgekernel.workflows.common.context import Context
from forgekernel.workflows.gate.engine import PlanRun
from forgekernel.workflows.gate.plan import plan_check
from forgekernel.workflows.gate.ranking import ranking_of

# Waiting makes a kernel slower by a margin that no noisy machine upsets.
KERNEL = """
import os, pathlib, time, torch
{at_import}
def run(gate, up):
    {body}
    return torch.nn.functional.silu(gate) * up
"""


def write(file, body="pass", at_import=""):
    file.write_text(KERNEL.format(body=body, at_import=at_import))
    return file.name


def compare(workspace, *arguments, expect):
    (workload,) = forge(workspace, "swiglu", "compare", *arguments, "--json", expect=expect).json["workloads"]
    return workload


def verdicts(workload):
    return [(each["name"], each["verdict"]) for each in workload["ranking"]]


def test_files_and_references_are_ranked_and_a_failure_costs_the_others_nothing(workspace, card):
    write(card / "references" / "torch.py", "time.sleep(0.006)")
    write(card / "references" / "waits.py", "time.sleep(0.02)")
    write(card / "references" / "off.py", "up = up * 1.1")
    write(card / "references" / "unable.py", "raise NotImplementedError('no such shape')")
    files = [
        write(workspace / "crashes.py", "os.abort()"),
        write(workspace / "wrong.py", "gate = gate + 1"),
        write(workspace / "hangs.py", at_import="time.sleep(600)"),
        write(workspace / "quick.py"),
    ]
    workload = compare(workspace, *files, "--timeout", 20, expect=1)
    assert verdicts(workload) == [
        *(("quick.py", "faster"), ("torch", "same"), ("waits", "slower")),
        *(("crashes.py", "error"), ("wrong.py", "incorrect"), ("hangs.py", "error"), ("off", "incorrect")),
    ]
    quick, torch, waits, crashes, wrong, hangs, _ = workload["ranking"]
    assert quick["ms"] < torch["ms"] < waits["ms"] and quick["peak_memory_bytes"] >= 128 * 512 * 4
    assert quick["speedup_low"] < quick["speedup"] < quick["speedup_high"]
    assert (torch["speedup"], workload["relative_to"], wrong["ms"], wrong["speedup"]) == (1, "torch", None, None)
    assert "killed" in crashes["reasons"][0] and "hung" in hangs["reasons"][0] and "oracle" in wrong["reasons"][0]
    assert [(each["reference"], "no such shape" in each["reason"]) for each in workload["unavailable"]] == [
        ("unable", True)
    ]
    assert not (workspace / "history").exists() and not (card / "baselines").exists()


COUNTS_THE_LIVING = """
pathlib.Path(f"pid-{os.getpid()}").touch()
living = [each for each in pathlib.Path().glob("pid-*") if pathlib.Path("/proc", each.name[4:]).exists()]
assert len(living) <= 2, living
"""


@pytest.mark.slow
def test_without_references_the_first_correct_file_is_the_base_and_two_kernels_live_at_once(workspace, card):
    names = [write(workspace / "wrong.py", "gate = -gate")]
    names += [write(workspace / f"{wait}.py", f"time.sleep({wait} / 1e3)", COUNTS_THE_LIVING) for wait in (5, 15, 0)]
    workload = compare(workspace, *names, "--no-refs", "--phase", "fwd", expect=1)
    assert verdicts(workload) == [("0.py", "faster"), ("5.py", "same"), ("15.py", "slower"), ("wrong.py", "incorrect")]


@pytest.mark.slow
def test_a_target_that_crashes_is_replaced(workspace, card):
    second_import = "if os.path.exists('seen'): os.abort()\nopen('seen', 'w')"
    names = write(workspace / "once.py", at_import=second_import), write(workspace / "steady.py")
    workload = compare(workspace, *names, "--no-refs", "--phase", "fwd", expect=1)
    assert verdicts(workload) == [("steady.py", "same"), ("once.py", "error")]


@pytest.mark.slow
def test_the_table_the_markdown_and_the_python_api(workspace, card):
    name = write(workspace / "a|b @you.py", "time.sleep(0.01)")
    shown = forge(workspace, "swiglu", "compare", name, "--phase", "fwd", expect=0).out
    assert re.search(r"^2 +a\|b @you.py +slower", shown, re.MULTILINE) and shown.splitlines()[-1].startswith("PASSED")
    options = forgekernel.Options(workspace=workspace)
    ranking = forgekernel.compare("swiglu", [workspace / name], references=["torch"], phase="fwd", options=options)
    assert re.search(r"^\| 2 \| `\S+a\\\|b @you.py` \| slower \|", markdown(ranking), re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("absent.py", "no file"),
        ("--no-refs", "nothing to compare"),
        ("--ref torch --no-refs", "Give one of the two"),
        ("--ref troch", "Did you mean 'torch'"),
        ("--markdown --json", "no meaning with --markdown"),
    ],
)
def test_mistakes_are_named(workspace, card, arguments, says):
    assert says in forge(workspace, "swiglu", "compare", *arguments.split(), expect=2).err


def test_a_dry_run_names_the_kernels_and_their_faults(workspace, card):
    (workspace / "bad.py").write_text("def run(x): ...")
    planned = forge(workspace, "swiglu", "compare", "bad.py", "--dry-run", "--json", expect=0).json
    assert (planned["candidates"], planned["references"]) == (["bad.py"], ["torch"])
    assert "bad.py would be listed as an error" in planned["notes"][0]


def test_an_operator_that_is_named_compare_stays_reachable(workspace):
    forge(workspace, "compare", "baseline", "--show", expect=2)
    (workspace / "operators" / "compare").mkdir()
    assert forge(workspace, "compare", "baseline", "--ref-cmd", "echo 2 ms", "--json", expect=0).json["ms"] == 2


def paired(speedup, reach=1.01, limit="noise"):
    interval = Interval(speedup / reach, speedup, speedup * reach)
    figures = {"reference_ms": 2.0, "candidate_ms": 2 / speedup, "delay_ms": 0, "pairs": 27, "sampling_s": 1}
    return PairedTiming(interval=interval, limit=limit, window="busy", clocks=None, **figures)


def ranked(workspace, **comparisons):
    """The job's target is the reference `target`. A name that starts with `ref` is another reference."""
    context = Context("swiglu", forgekernel.Options(workspace=workspace))
    roles = {name: "reference" if name.startswith("ref") else "candidate" for name in comparisons}
    sides = [Side(name, Implementation(f"{name}.py"), role) for name, role in {"target": "reference", **roles}.items()]
    plan = plan_check(context, sides, context.workloads(["cpu-small"]), None, 0)
    rest = {"missing": {}, "peak_memory_bytes": 1, "flops": 1, "bytes_moved": 1, "clocks": None, "kernel_times": None}
    reading = RawReading(workload="cpu-small", phase="train", windows=Windows(2.5, None, 3, 1, 3), **rest)
    alone = SideResult(readings={"cpu-small": reading})
    results = [replace(alone, comparisons={"cpu-small": SpeedComparison(*each, None)}) for each in comparisons.values()]
    run = PlanRun(plan, GateResult([alone, *results], 0, {"cpu-small": 0}), "job", Origin("box", None, None), 0)
    return ranking_of(run, [])


def test_speed_ups_are_over_the_reference_that_was_fastest_in_pairs(workspace, card):
    ranking = ranked(workspace, mine=(paired(2.0), None), ref=(paired(1.25), None))
    mine, ref, target = ranking.workloads[0].ranking
    assert [each.speedup for each in (mine, ref, target)] == pytest.approx([1.6, 1, 0.8])
    assert [each.ms for each in (mine, ref, target)] == pytest.approx([1, 1.6, 2])
    assert (mine.speedup_high, ranking.workloads[0].relative_to) == (pytest.approx(1.6 * 1.01**2), "ref")


def test_neighbours_whose_intervals_overlap_cannot_be_told_apart(workspace, card):
    ranking = ranked(workspace, a=(paired(0.5), None), b=(paired(0.505), None), c=(paired(0.4), None))
    assert [(each.name, each.tied_with_next) for each in ranking.workloads[0].ranking] == [
        *(("target", False), ("b", True), ("a", False), ("c", False))
    ]
    assert "`b` and `a` cannot be told apart" in markdown(ranking)


def test_a_gain_that_the_host_undoes_or_a_disturbed_tie_is_inconclusive(workspace, card):
    ranking = ranked(workspace, on_host=(paired(3.0), paired(0.2)), shared=(paired(1.1, 1.5, "contention"), None))
    on_host, shared, _ = ranking.workloads[0].ranking
    assert (on_host.verdict, shared.verdict) == ("inconclusive", "inconclusive")
    assert "0.200×" in on_host.reasons[0] and "Another process" in shared.reasons[0]
