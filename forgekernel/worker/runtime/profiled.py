"""The program that Nsight Compute runs: one warmed step of each workload, each followed by a marker kernel."""

import json
from pathlib import Path

import torch

from .runner import Subject

_WARM_UP_STEPS = 2


def main(request_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    subject = Subject(request["card"], "cuda")
    seed, phase, loaded = request["seed"], request["phase"], None
    for workload in request["workloads"]:
        implementation = request["implementations"][workload["name"]]
        if implementation != loaded:
            subject.load(loaded := implementation)
        subject.open(workload, seed)
        for _ in range(_WARM_UP_STEPS):
            subject.cases.step(subject.function, subject.cases.make(seed, phase))
        case = subject.cases.make(seed, phase)
        # ncu saves and restores all mapped memory around each pass of each kernel.
        subject.release()
        subject.gpu.synchronize()
        torch.cuda.profiler.start()
        subject.cases.step(subject.function, case)
        subject.gpu.synchronize()
        subject.gpu.mark()
        subject.gpu.synchronize()
        torch.cuda.profiler.stop()
        del case
