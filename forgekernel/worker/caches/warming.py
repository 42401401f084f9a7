"""Run one reference on each of its shapes in each phase, in a process of its own, to fill the caches."""

import contextlib
import faulthandler
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from ..protocol import codec
from ..protocol.caches import GroupReport, GroupRun, StepFailure
from ..protocol.findings import it_raised
from ..runtime.cases import Cases, Kernel
from ..runtime.loader import load_implementation, load_module
from .compilers import TritonHooks, keep_graphs_movable
from .turns import Turns

# Triton compiles a kernel again when an integer argument is a multiple of 16, and one may follow from the inputs'
# values, as a count of ignored targets does. This many draws meet that case 98 times in 100.
_DRAWS, _DRAWS_BUDGET_S = 64, 0.7


class _Group:
    def __init__(self, run_file: Path) -> None:
        self._run, self._report_file = codec.loads(GroupRun, run_file.read_bytes()), run_file.with_suffix(".report")
        self._report = GroupReport()
        self._turns = Turns(
            run_file.with_name("turns.lock"),
            self._run.device == "cuda",
            lambda waiting: self._save(replace(self._report, waiting=waiting)),
        )
        self._hooks = TritonHooks(self._turns, self._run.threads)

    def _save(self, report: GroupReport) -> None:
        compiled, autotuned, graphs = self._hooks.counts()
        self._report = replace(report, compiled=compiled, autotuned=autotuned, graphs=graphs)
        codec.write(self._report_file, self._report)

    @contextlib.contextmanager
    def _attempt(self, step: str) -> Iterator[None]:
        self._save(replace(self._report, step=step))
        try:
            yield
        except (Exception, SystemExit) as error:
            self._report.failures.append(StepFailure(step, it_raised(error)))
            if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
                self._report = replace(self._report, out_of_memory=True)

    def run(self) -> None:
        group, steps = self._run.group, []
        with self._attempt("import"):
            self._prepare()
            op = load_module(group.card.op_file)
            function = load_implementation(group.implementation, group.card)
            steps = [(workload, phase) for workload in group.workloads for phase in group.phases]
        for workload, phase in steps:
            step = f"{workload.name} {phase}"
            with self._attempt(step), self._turns.held():
                self._step(Cases(group.card, op, workload, self._run.device, self._run.seed), function, phase)
                self._report.done.append(step)
        self._turns.take()  # Ending a CUDA context is work for the GPU too.
        self._save(replace(self._report, finished=True))

    def _prepare(self) -> None:
        self._hooks.install()
        if self._run.device == "cpu":
            torch.set_num_threads(1)  # as in a job: the count is part of what torch.compile builds
            return
        keep_graphs_movable()
        with self._turns.held():
            torch.zeros(1, device="cuda")

    def _step(self, cases: Cases, function: Kernel, phase: str) -> None:
        seed = self._run.seed
        cases.step(function, cases.make(seed, phase))
        spent_s = 0.0
        for draw in range(1, _DRAWS if self._hooks.used and self._run.many_draws else 0):
            start, before = time.monotonic(), self._hooks.counts()
            cases.step(function, cases.make(seed + draw, phase))
            self._synchronize()
            spent_s += time.monotonic() - start if self._hooks.counts() == before else 0
            if spent_s > _DRAWS_BUDGET_S:
                break
        self._synchronize()

    def _synchronize(self) -> None:
        if self._run.device == "cuda":
            torch.cuda.synchronize()


def main(run_file: str) -> None:
    faulthandler.enable()
    group = _Group(Path(run_file))
    group.run()
    os._exit(0)  # the work is on disk, and a library's exit handlers could hang
