"""forge: is this training kernel correct, and faster than the best library?

The names in `__all__` are the public API. They load on first use, and only `time_step`, `Timing` and
`assert_correct` import torch.
"""

import importlib
from typing import TYPE_CHECKING

from forgekernel.errors import ForgeError, NoMeasurementError, RefusedError, UsageError, WrongReferenceError

if TYPE_CHECKING:
    from forgekernel.archive.records import Baseline
    from forgekernel.attempts.records import Attempt, Watch
    from forgekernel.doctor.records import Diagnosis, Repair
    from forgekernel.history.records import Trends
    from forgekernel.nightly.records import Night
    from forgekernel.results import ArchiveEntry, Profile, Ranking, Result
    from forgekernel.testing.in_process import assert_correct
    from forgekernel.training.records import Capture, StepResult
    from forgekernel.worker.timer import Timing, time_step
    from forgekernel.workflows.baseline.from_card import measure_baseline
    from forgekernel.workflows.baseline.from_file import import_baseline
    from forgekernel.workflows.baseline.from_script import measure_script_baseline
    from forgekernel.workflows.catalogue import Catalogue, list_operators
    from forgekernel.workflows.common.context import Options
    from forgekernel.workflows.common.lookup import list_baselines
    from forgekernel.workflows.doctor.diagnose import diagnose
    from forgekernel.workflows.doctor.fix import fix
    from forgekernel.workflows.gate.bisect import Bisection, bisect
    from forgekernel.workflows.gate.commands import check, gate
    from forgekernel.workflows.gate.compare import compare
    from forgekernel.workflows.gate.profile import profile
    from forgekernel.workflows.gate.script_gate import gate_script
    from forgekernel.workflows.gate.watch import watch
    from forgekernel.workflows.history.edits import accept_slowdown, merge_history
    from forgekernel.workflows.history.load import load_history, load_trends
    from forgekernel.workflows.jobs.commands import cancel_jobs, job_log, list_jobs, prune_jobs
    from forgekernel.workflows.jobs.status import JobStatus
    from forgekernel.workflows.nightly.night import run_nightly
    from forgekernel.workflows.scaffold import NewOperator, new_operator
    from forgekernel.workflows.training.capture import capture
    from forgekernel.workflows.training.step import gate_step
    from forgekernel.workflows.warmup.commands import load_cache, warm_up
    from forgekernel.workflows.warmup.records import LoadedCache, Warmup

__all__ = [
    "ArchiveEntry",
    "Attempt",
    "Baseline",
    "Bisection",
    "Capture",
    "Catalogue",
    "Diagnosis",
    "ForgeError",
    "JobStatus",
    "LoadedCache",
    "NewOperator",
    "Night",
    "NoMeasurementError",
    "Options",
    "Profile",
    "Ranking",
    "RefusedError",
    "Repair",
    "Result",
    "StepResult",
    "Timing",
    "Trends",
    "UsageError",
    "Warmup",
    "Watch",
    "WrongReferenceError",
    "accept_slowdown",
    "assert_correct",
    "bisect",
    "cancel_jobs",
    "capture",
    "check",
    "compare",
    "diagnose",
    "fix",
    "gate",
    "gate_script",
    "gate_step",
    "import_baseline",
    "job_log",
    "list_baselines",
    "list_jobs",
    "list_operators",
    "load_cache",
    "load_history",
    "load_trends",
    "measure_baseline",
    "measure_script_baseline",
    "merge_history",
    "new_operator",
    "profile",
    "prune_jobs",
    "run_nightly",
    "time_step",
    "warm_up",
    "watch",
]

_HOMES = {
    "ArchiveEntry": "results",
    "Attempt": "attempts.records",
    "Baseline": "archive.records",
    "Bisection": "workflows.gate.bisect",
    "Capture": "training.records",
    "Catalogue": "workflows.catalogue",
    "Diagnosis": "doctor.records",
    "JobStatus": "workflows.jobs.status",
    "LoadedCache": "workflows.warmup.records",
    "NewOperator": "workflows.scaffold",
    "Night": "nightly.records",
    "Options": "workflows.common.context",
    "Profile": "results",
    "Ranking": "results",
    "Repair": "doctor.records",
    "Result": "results",
    "StepResult": "training.records",
    "Timing": "worker.timer",
    "Trends": "history.records",
    "Warmup": "workflows.warmup.records",
    "Watch": "attempts.records",
    "accept_slowdown": "workflows.history.edits",
    "assert_correct": "testing.in_process",
    "bisect": "workflows.gate.bisect",
    "cancel_jobs": "workflows.jobs.commands",
    "capture": "workflows.training.capture",
    "check": "workflows.gate.commands",
    "compare": "workflows.gate.compare",
    "diagnose": "workflows.doctor.diagnose",
    "fix": "workflows.doctor.fix",
    "gate": "workflows.gate.commands",
    "gate_script": "workflows.gate.script_gate",
    "gate_step": "workflows.training.step",
    "import_baseline": "workflows.baseline.from_file",
    "job_log": "workflows.jobs.commands",
    "list_baselines": "workflows.common.lookup",
    "list_jobs": "workflows.jobs.commands",
    "list_operators": "workflows.catalogue",
    "load_cache": "workflows.warmup.commands",
    "load_history": "workflows.history.load",
    "load_trends": "workflows.history.load",
    "measure_baseline": "workflows.baseline.from_card",
    "measure_script_baseline": "workflows.baseline.from_script",
    "merge_history": "workflows.history.edits",
    "new_operator": "workflows.scaffold",
    "profile": "workflows.gate.profile",
    "prune_jobs": "workflows.jobs.commands",
    "run_nightly": "workflows.nightly.night",
    "time_step": "worker.timer",
    "warm_up": "workflows.warmup.commands",
    "watch": "workflows.gate.watch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'forgekernel' has no attribute {name!r}")
        return getattr(importlib.import_module(f"forgekernel.{_HOMES[name]}"), name)
