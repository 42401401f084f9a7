"""The process of one group: a reference, run on each of its shapes in each phase."""

import contextlib
import faulthandler
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..protocol.findings import Json, it_raised
from ..runtime.cases import Cases
from ..runtime.loader import load_implementation, load_module
from .compilers import TritonHooks, keep_graphs_movable
from .turns import Turns

# Triton compiles a kernel again when an integer argument is a multiple of 16, and one may follow from the inputs'
# values, as a count of ignored targets does. This many draws meet that case 98 times in 100.
_DRAWS, _DRAWS_BUDGET_S = 64, 0.7


class _Group:
    def __init__(self, order: Json) -> None:
        self._order = order
        self._report: Json = {"done": [], "failures": [], "out_of_memory": False, "finished": False, "step": "import"}
        self._turns = Turns(Path(order["turns"]), order["device"] == "cuda", self._tell)
        self._hooks = TritonHooks(self._turns, order["threads"])

    def _tell(self, **news: Any) -> None:
        self._report |= news | self._hooks.counts()
        partial = Path(self._order["report"] + ".part")
        partial.write_text(json.dumps(self._report))
        partial.replace(self._order["report"])

    @contextlib.contextmanager
    def _attempt(self, step: str) -> Iterator[None]:
        self._tell(step=step)
        try:
            yield
        except (Exception, SystemExit) as error:
            self._report["failures"].append({"step": step, "reason": it_raised(error)})
            self._report["out_of_memory"] |= isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)

    def run(self) -> None:
        order, steps = self._order, []
        with self._attempt("import"):
            self._prepare()
            op = load_module(order["card"]["op_file"])
            function = load_implementation(order["implementation"], order["card"])
            steps = [(workload, phase) for workload in order["workloads"] for phase in order["phases"]]
        for workload, phase in steps:
            step = f"{workload['name']} {phase}"
            with self._attempt(step), self._turns.held():
                self._step(Cases(order["card"], op, workload, order["device"], order["seed"]), function, phase)
                self._report["done"].append(step)
        self._turns.take()  # ending a CUDA context is work for the GPU too
        self._tell(finished=True)

    def _prepare(self) -> None:
        self._hooks.install()
        if self._order["device"] == "cpu":
            torch.set_num_threads(1)  # as in a job: the count is part of what torch.compile builds
            return
        keep_graphs_movable()
        with self._turns.held():
            torch.zeros(1, device="cuda")

    def _step(self, cases: Cases, function: Callable[..., Any], phase: str) -> None:
        seed = self._order["seed"]
        cases.step(function, cases.make(seed, phase))
        spent_s = 0.0
        for draw in range(1, _DRAWS if self._hooks.used and self._order["thorough"] else 0):
            start, before = time.monotonic(), self._hooks.counts()
            cases.step(function, cases.make(seed + draw, phase))
            self._synchronize()
            spent_s += time.monotonic() - start if self._hooks.counts() == before else 0
            if spent_s > _DRAWS_BUDGET_S:
                break
        self._synchronize()

    def _synchronize(self) -> None:
        if self._order["device"] == "cuda":
            torch.cuda.synchronize()


def main(order_file: str) -> None:
    faulthandler.enable()
    group = _Group(json.loads(Path(order_file).read_text()))
    group.run()
    os._exit(0)  # the work is on disk, and a library's exit handlers could hang
