"""Nights and histories for the reports' tests, with the readings and signatures of real H100 baselines."""

import msgspec
from msgspec.structs import replace
from support import OPERATORS, ROOT

from forgekernel.archive.records import fastest
from forgekernel.archive.store import read_record
from forgekernel.history.analysis import analyse
from forgekernel.history.records import Acceptance, Point, SeriesKey, Setting
from forgekernel.nightly.records import Archived, GateRun, Night

# The target of this record syncs the host, so it lacks a window.
WITH_LIGER = ROOT / "tests" / "formats" / "baseline-1-h100.json"
HOSTILE = (
    "=cmd|' /C calc'!A0 <script>document.title='run'</script> \"><img src=x onerror=document.title='run'> "
    "</style></svg>]]> `a``b` \\| @octocat [l](x) **b** {{7*7}} \x00\x07\x1b[31m\u202e\uffff\n# h\r" + "W" * 150
)


def gate_of(op, candidate, speedups, night, *, red=None):
    """`speedups` are by workload."""
    baseline = read_record(WITH_LIGER if op == "cross_entropy" else next((OPERATORS / op / "baselines").glob("*.json")))
    gpu = baseline.environment
    points, archived = [], []
    for workload, speedup in speedups.items():
        target = fastest(baseline.readings, workload, "train")
        key = SeriesKey(
            op=op,
            source="nightly",
            candidate=candidate,
            workload=workload,
            hardware=gpu.hardware,
            phase="train",
            regime="burst",
            window="busy",
        )
        setting = Setting(
            commit=f"{night}" * 40,
            source_hash="b" * 12 if red else "a" * 12,
            reference=target.reference,
            library=gpu.references[target.reference],
            backend="local",
            **{
                name: getattr(gpu, name) for name in ("torch", "triton", "cuda", "driver", "python", "host", "gpu_uuid")
            },
        )
        windows = {name: time_ms and time_ms / speedup for name, time_ms in target.windows.items()}
        reading = replace(target, reference=None, windows=windows)
        points += [
            Point(
                schema_version=1,
                id=f"{op}-{workload}-{night}-{job}",
                run=f"night-{night}",
                created=f"2026-03-0{night}T02:0{job}:00+00:00",
                key=key,
                setting=setting,
                verdict="faster",
                passed=True,
                red=red,
                min_speedup=0.9,
                speedup=speedup,
                speedup_low=speedup / 1.004,
                speedup_high=speedup * 1.004,
                candidate_ms=target.anchor_ms / speedup,
                reference_ms=target.anchor_ms,
                contended=False,
                clocks=target.clocks,
                reading=replace(reading, tflops=target.tflops * speedup, gbps=target.gbps * speedup),
            )
            for job in range(2 if red else 1)
        ]
        theirs = baseline.signatures[workload]
        ours = replace(theirs, kernels=[replace(each, time_ns=each.time_ns / speedup) for each in theirs.kernels])
        signatures = {"reference_signature": theirs, "candidate_signature": ours}
        archived.append(Archived(workload=workload, reference=target.reference, reading=target, **signatures))
    return GateRun(
        op=op,
        candidate=candidate,
        backend="local",
        workloads=list(speedups),
        status="red" if red else "passed",
        points=points,
        archived=archived,
        seconds=40,
    )


def night_of(gates, earlier=(), status="green", acceptances=(), **fields):
    trends = analyse([point for gate in (*earlier, *gates) for point in gate.points], acceptances)
    started = "2026-03-02T02:00:00+00:00"
    night = Night(id="night-2", started=started, commit="2" * 40, status=status, gates=list(gates), **fields)
    return replace(night, findings=trends.findings), trends


def two_nights(*more, red=True):
    """On the second, the cross-entropy kernel takes 3% longer if it is `red`."""

    def gates(night, red):
        speedups = {"v128k": 1.236 / (1.03 if red else 1)}
        return [
            gate_of("cross_entropy", "kernels/ce.py", speedups, night, red="slower" if red else None),
            gate_of("gated_delta_rule", "kernels/gdn.py", {"t8k": 1.05, "t256": 0.97}, night),
        ]

    return night_of([*gates(2, red), *more], gates(1, False), "red" if red else "green")


def unmeasured(status, *reasons, **fields):
    return GateRun(op="rope", candidate=f"{status}.py", backend="box", status=status, reasons=list(reasons), **fields)


def hostile():
    """Every text that a user or a machine supplies is hostile."""
    night, trends = two_nights(unmeasured("error", "Lost.", traceback="Log.", notes=["Note."]))
    kept = {"record", "source", "status", "red", "kind", "problem", "shape", "cause", "what", "created", "since"}

    def spoil(value, name=None):
        if isinstance(value, dict):
            return {key: spoil(each, key) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [spoil(each, name) for each in value]
        return HOSTILE + value if isinstance(value, str) and name not in kept else value

    series = trends.series[0]
    accepted = Acceptance(id="a", created=series.points[0].created, key=series.key, run="night-1", reason="Meant.")
    trends = replace(trends, series=[replace(series, acceptances=[accepted]), *trends.series[1:]], notes=["Note."])
    records = replace(night, notes=["Note."]), trends
    return tuple(msgspec.convert(spoil(msgspec.to_builtins(each)), type(each)) for each in records)
