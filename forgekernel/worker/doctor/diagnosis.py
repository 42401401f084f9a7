"""Describe the host, try ncu, and try each reference in a process of its own."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from .. import BOOT
from ..caches import loading
from ..hardware import inventory, nsight_command
from ..hardware.probe import describe
from ..progress import report_progress
from ..protocol import codec
from ..protocol.doctor import Attempt, DiagnoseRequest, DiagnoseResult, NcuAttempt, ReferenceProbe

_MOST_AT_ONCE = 20
# torch and ncu get at least this long, whatever the limit for a reference, because the rules depend on them.
_LEAST_FOR_FACTS_S = 40.0
_ONE_KERNEL = "import torch; torch.ones(1024, device='cuda'); torch.cuda.synchronize()"


def diagnose(request: DiagnoseRequest, folder: Path) -> DiagnoseResult:
    # Before any attempt starts, so that none counts among the GPU's other processes.
    machine = inventory.describe(request.modules, request.distributions)
    probes, limit_s, on_gpu = request.orders, request.limit_s, request.device == "cuda"
    facts_limit_s = max(limit_s, _LEAST_FOR_FACTS_S)
    width = 1 if on_gpu and describe([]).sharing_fault else min(_MOST_AT_ONCE, inventory.cores() + 2)
    # Not in the job's folder, which a backend may keep or copy.
    with (
        tempfile.TemporaryDirectory(prefix="forge-doctor-", ignore_cleanup_errors=True) as name,
        ThreadPoolExecutor(width) as pool,
    ):
        scratch = Path(name)
        env = os.environ | (scratch_caches(scratch) if on_gpu else {})
        ncu = pool.submit(_try_ncu, on_gpu, request.metrics, scratch, facts_limit_s)
        torch = pool.submit(_attempt, None, scratch, env, facts_limit_s)
        running = [pool.submit(_attempt, probe, scratch, env, limit_s) for probe in probes]
        installed = [module for module in request.imports if module in machine.versions]
        importing = {module: pool.submit(_attempt, None, scratch, env, limit_s, module) for module in installed}
        report_progress(folder, f"trying {len(probes)} references")
        for count, _ in enumerate(as_completed(running), 1):
            report_progress(folder, f"tried {count} of {len(probes)} references")
        of_ncu, of_torch = ncu.result(), torch.result()
        attempts = [each.result() for each in running]
        imports = {module: each.result() for module, each in importing.items()}
        for index, attempt in enumerate(attempts):
            if attempt.out_of_memory and len(probes) > 1:
                report_progress(folder, "trying a reference again, alone")
                attempts[index] = _attempt(probes[index], scratch, env, limit_s)
    return DiagnoseResult(machine, of_ncu, of_torch, attempts, imports)


def scratch_caches(scratch: Path) -> dict[str, str]:
    """Read Triton's cache and add nothing to it.

    The attempts share the GPU, so an autotuner may choose badly. If kept, that would slow every later baseline.
    """
    real, view = loading.folders(None)["triton"], scratch / "triton"
    view.mkdir()
    for entry in real.glob("*"):
        # An empty entry is one that an autotuner has yet to fill.
        with contextlib.suppress(OSError):
            if any(entry.iterdir()):
                (view / entry.name).symlink_to(entry)
    return {
        "TRITON_CACHE_DIR": str(view),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


def run_logged(command: list[str], limit_s: float, env: dict[str, str] | None = None) -> tuple[int | None, str]:
    """Return the exit status (None on a timeout) and the end of the output.

    The output goes to a file, because a grandchild process could hold a pipe open.
    """
    with tempfile.TemporaryFile() as log:
        code: int | None
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, timeout=limit_s)
            code = done.returncode
        except subprocess.TimeoutExpired:
            code = None
        except OSError as error:
            return 127, f"Cannot start {command[0]}: {error.strerror}."
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
        return code, log.read().decode(errors="replace").strip()


def _attempt(
    probe: ReferenceProbe | None, scratch: Path, env: dict[str, str], limit_s: float, module: str = ""
) -> Attempt:
    """Without a reference, import `module`. Without either, try torch alone."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    probe_file, state_file = folder / "probe.json", folder / "state.json"
    codec.write(probe_file, probe)
    code, log = run_logged(
        [sys.executable, BOOT, "doctor.reference_probe", str(probe_file), str(state_file), module], limit_s, env
    )
    return replace(codec.read(Attempt, state_file) or Attempt("torch", None), exit_code=code, log=log)


def _try_ncu(on_gpu: bool, metrics: list[str], scratch: Path, limit_s: float) -> NcuAttempt | None:
    """Read one kernel's counters. The driver's settings alone do not tell: a container or a sandbox may refuse."""
    ncu = inventory.cuda_tool("ncu")
    if ncu is None:
        return None
    version = re.search(r"Version (\d[\d.]*)", run_logged([ncu, "--version"], limit_s)[1])
    found = NcuAttempt(ncu, version[1] if version else None, tried=on_gpu)
    if not on_gpu:
        return found
    report = scratch / "ncu.csv"
    command = nsight_command.build(metrics, report, [sys.executable, "-c", _ONE_KERNEL], first_launch=True)
    code, log = run_logged(command, limit_s)
    text = report.read_text(errors="replace") if report.exists() else ""
    return replace(found, exit_code=code, log=log, report=text)
