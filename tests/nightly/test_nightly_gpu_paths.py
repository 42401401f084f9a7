"""The client's side of a night and a gate on an H100, with a mock for the backend. It answers from the archive."""

import dataclasses

import pytest
from msgspec.structs import replace
from support import OPERATORS, ROOT

from forgekernel import Options, RefusedError, gate
from forgekernel.archive import store
from forgekernel.archive.records import Sustained, Unavailable, fastest
from forgekernel.cards import Card
from forgekernel.submit import Origin, Outcome
from forgekernel.submit.backend import HostBackend
from forgekernel.worker.protocol.findings import TensorError
from forgekernel.worker.protocol.gate import GateRequest, GateResult, SideResult
from forgekernel.worker.protocol.machine import Machine
from forgekernel.worker.protocol.measurements import (
    Check,
    Clocks,
    PairedTiming,
    RawReading,
    SpeedComparison,
    SustainedReading,
    Windows,
)
from forgekernel.worker.protocol.requests import Failure, NcuOutput
from forgekernel.worker.stats.intervals import Interval
from forgekernel.workflows.dry_run import plan
from forgekernel.workflows.nightly.night import run_nightly
from forgekernel.workspace import Workspace

BASELINE = store.read_record(max((OPERATORS / "cross_entropy" / "baselines").glob("*h100*.json")))
CARD = Card(Workspace(ROOT).operator("cross_entropy"))
ERRORS = [TensorError("loss", "tensor", [], 0.1, 1)]
CLOCKS = Clocks(1755, 2619, 690, ["power cap"])
CAPPED = SustainedReading(ms=2.0, joules=1.38, load=1.0, clocks=CLOCKS)


class MockH100:
    def __init__(self):
        self.requests, self.slower, self.gpu, self.losses = [], {}, BASELINE.hardware, 0
        self.paired, self.foreign_processes = {}, 0

    def known_machine(self, packages):
        known = BASELINE.environment
        versions = {
            CARD.references[name].table.package: key.partition(",")[0] for name, key in known.references.items()
        }
        found = {name: None if versions.get(name) == "not installed" else versions.get(name) for name in packages}
        same = {key: getattr(known, key) for key in ("gpu_uuid", "driver", "python", "torch", "cuda", "triton")}
        return Machine(host="box", cpu="any", gpu=self.gpu, gpus=[], packages=found, **same)

    def run_all(self, jobs, progress, finished=None):
        outcomes = []
        for place, job in enumerate(jobs):
            self.requests.append(request := job.request)
            answer = self._gate(request) if isinstance(request, GateRequest) else self._profile()
            if self.losses:
                answer, self.losses = Failure("The reference died.", retryable=True), self.losses - 1
            origin = Origin("box", "GPU-0", BASELINE.environment.driver, self.foreign_processes)
            outcomes.append(Outcome(f"job-{len(self.requests)}", None, False, b"", "", answer, origin=origin, seed=1))
            if finished:
                finished(place, outcomes[-1])
        return outcomes

    def _profile(self):
        report = (ROOT / "tests" / "ncu" / "samples" / "no_kernels.csv").read_text()
        return NcuOutput(exit_code=1, log="", report=f"==ERROR== ERR_NVGPUCTRPERM\n{report}")

    def _gate(self, request):
        side = SideResult(source_hash=str(self.slower))
        for name in (each.name for each in request.workloads):
            reading, ratio = fastest(BASELINE.readings, name, "train"), 1 / self.slower.get(name, 1)
            paired = PairedTiming(
                interval=Interval(ratio / 1.004, ratio, ratio * 1.004),
                reference_ms=reading.anchor_ms,
                candidate_ms=reading.anchor_ms / ratio,
                **{"window": "busy", "pairs": 27, "clocks": None, "limit": "noise", "delay_ms": 0, "sampling_s": 1},
            )
            paired = dataclasses.replace(paired, **self.paired.get(name, {}))
            wider = Interval(ratio / 1.02, ratio, ratio * 1.02)
            sustained = dataclasses.replace(paired, interval=wider, sides={"candidate": CAPPED})
            side.checks.append(Check(name, "train", ERRORS))
            side.readings[name] = RawReading(
                windows=Windows(**reading.windows),
                flops=1e9,
                bytes_moved=1e9,
                kernel_times=[("ours", 1, 1000.0)],
                **{
                    key: getattr(reading, key)
                    for key in ("workload", "phase", "missing", "peak_memory_bytes", "clocks")
                },
            )
            side.comparisons[name] = SpeedComparison(paired, None, request.thresholds.sustained_sampling and sustained)
        return GateResult([side, *(SideResult() for _ in request.sides[1:])], foreign_processes=0)


@pytest.fixture
def h100(tmp_path, monkeypatch):
    mock = MockH100()
    for name in ("known_machine", "run_all"):
        monkeypatch.setattr(HostBackend, name, getattr(mock, name))
    (tmp_path / "ce.py").write_text("def run(logits, target): ...")
    (tmp_path / "forge.toml").write_text(
        '[[nightly.gates]]\nop = "cross_entropy"\ncandidate = "ce.py"\nmin_speedup = 0'
    )
    mock.night = lambda: run_nightly(tmp_path / "out", options=Options(workspace=tmp_path))
    mock.gate = lambda **terms: gate("cross_entropy", tmp_path / "ce.py", options=Options(workspace=tmp_path), **terms)
    return mock


def test_one_job_measures_both_regimes_and_one_more_confirms_three_percent(h100):
    green = h100.night()
    assert (green.exit_code, len(h100.requests)) == (0, 1)
    assert [each.key.regime for each in green.gates[0].points] == ["burst"] * 3 + ["sustained"] * 3

    h100.slower = {"v128k": 1.03}
    red = h100.night()
    confirmation, profile = h100.requests[2:]
    assert [each.name for each in confirmation.workloads] == list(confirmation.targets) == ["v128k"]
    assert (confirmation.thresholds.sustained_sampling, profile.task) == (None, "profile")
    assert (red.exit_code, [each.key.label for each in red.findings]) == (1, ["cross_entropy ce.py, v128k, burst"])
    assert all(each.reference_signature and each.candidate_signature for each in red.gates[0].archived)

    assert h100.night().exit_code == 1
    h100.slower = {}
    assert h100.night().exit_code == 0


def test_a_job_that_fails_is_sent_again_and_then_is_an_error(h100):
    h100.losses = 2
    assert h100.night().exit_code == 0
    h100.losses = 3
    failed = h100.night()
    assert (failed.exit_code, failed.gates[0].reasons) == (4, ["The reference died."])


def test_a_gpu_that_has_gone_is_an_error_and_not_a_green_night_on_the_cpu(h100):
    h100.night()
    h100.gpu = None
    gone = h100.night()
    assert gone.exit_code == 4
    assert "finds no GPU there now" in gone.gates[0].reasons[0]


def test_a_burst_gate_says_where_the_gpu_was_at_its_power_cap(h100):
    def warnings(**terms):
        return [note for note in h100.gate(**terms).notes if "may disagree" in note]

    assert warnings() == []
    h100.paired = {"v128k": {"clocks": CLOCKS}}
    (warning,) = warnings()
    assert "power cap on v128k," in warning and warnings(regime="sustained") == []


def test_a_baselines_sustained_reading_gives_a_warning_a_drift_and_a_frozen_target(h100, tmp_path):
    operator, terms = Workspace(tmp_path).operator("cross_entropy"), {"workloads": ["v128k"], "regime": "sustained"}
    store.write(operator, replace(BASELINE, sustained={}))
    assert h100.gate(**terms).workloads[0].drift is None
    with pytest.raises(RefusedError, match="no sustained reading of v128k"):
        h100.gate(**terms, frozen=True)
    flags = {"file": str(tmp_path / "ce.py"), "workloads": ["v128k"], "regime": "sustained", "frozen": True}
    with pytest.raises(RefusedError, match="no sustained reading of v128k"):
        plan("cross_entropy", "gate", flags, Options(workspace=tmp_path))

    archived = Sustained(**vars(CAPPED) | {"ms": 1.1 * fastest(BASELINE.readings, "v128k", "train").anchor_ms})
    store.write(
        operator, replace(BASELINE, created="2099-01-01T00:00:00+00:00", sustained={"v128k": {"flash-attn": archived}})
    )
    assert any("power cap on v128k (flash-attn takes 10% longer there)" in note for note in h100.gate().notes)
    (workload,) = h100.gate(**terms).workloads
    assert (workload.drift, workload.sustained["candidate"].joules) == (pytest.approx(1 / 1.1 - 1), 1.38)
    h100.gate(**terms, frozen=True)
    assert h100.requests[-1].targets["v128k"].frozen.windows["sustained"] == archived.ms
    with pytest.raises(RefusedError):
        h100.gate(**terms, frozen=True, phase="fwd")


def test_an_inconclusive_gate_names_another_process_on_the_gpu(h100):
    h100.paired = {"v128k": {"interval": Interval(0.9, 1.0, 1.1), "limit": "noise"}}
    assert "The times scatter" in h100.gate().reasons[0]
    h100.paired["v128k"]["limit"] = "contention"
    result = h100.gate()
    assert result.verdict == "inconclusive" and "Another process was using the GPU" in result.reasons[0]


def test_every_gate_says_which_reference_its_baseline_lacks(h100, tmp_path):
    assert not [note for note in h100.gate().notes if "lacks liger" in note]
    readings = [each for each in BASELINE.readings if (each.reference, each.workload) != ("liger", "v128k")]
    lacking = replace(
        BASELINE, readings=readings, unavailable=[Unavailable("liger", "v128k", "It ran out of memory.", None)]
    )
    store.write(Workspace(tmp_path).operator("cross_entropy"), lacking)
    assert "The baseline lacks liger on v128k: It ran out of memory." in h100.gate().notes
