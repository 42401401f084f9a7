"""Run one step of a reference for `doctor`. Each stage is recorded as it begins, so that a crash can be placed."""

import importlib
import math
import os
from dataclasses import replace
from pathlib import Path

from ..protocol import codec
from ..protocol.cards import Workload
from ..protocol.doctor import Attempt, ReferenceProbe


class _State:
    def __init__(self, file: Path) -> None:
        self._file = file
        self.attempt = Attempt("torch", None)

    def save(self, attempt: Attempt) -> None:
        self.attempt = attempt
        codec.write(self._file, attempt)


def main(probe_file: str, state_file: str, module: str) -> None:
    probe, state = codec.read(ReferenceProbe, Path(probe_file)), _State(Path(state_file))
    try:
        if probe:
            _try_reference(probe, state)
        elif module:
            _try_import(module, state)
        else:
            _describe_torch(state)
        state.save(replace(state.attempt, stage="done"))
    except BaseException as error:  # `sys.exit` in a reference is a failure like any other
        message = " ".join(str(error).strip().partition("\n")[0].split())[:400]
        failed = replace(
            state.attempt,
            error=f"{type(error).__name__}: {message}".removesuffix(": ").encode(errors="replace").decode(),
            missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
            # CUDA, cuBLAS and cuDNN each have their own words for it, and no type in common.
            out_of_memory="out of memory" in message.lower() or "ALLOC" in message,
        )
        state.save(failed)
    # A library's threads and exit handlers would only hold up the answer.
    os._exit(0)


def _describe_torch(state: _State) -> None:
    import torch

    state.save(replace(state.attempt, stage="gpu", rocm=torch.version.hip, cxx11_abi=torch.compiled_with_cxx11_abi()))
    if torch.version.hip and torch.cuda.is_available():
        state.save(replace(state.attempt, gpu=torch.cuda.get_device_name()))
    elif torch.version.cuda and not torch.version.hip:
        state.save(replace(state.attempt, capability="{}.{}".format(*torch.cuda.get_device_capability())))


def _try_import(module: str, state: _State) -> None:
    importlib.import_module("torch")
    state.save(replace(state.attempt, stage="import"))
    importlib.import_module(module)


def _try_reference(probe: ReferenceProbe, state: _State) -> None:
    import torch

    from ..runtime.cases import Cases
    from ..runtime.loader import load_implementation, load_module

    card, phase, device = probe.card, probe.phase, probe.device
    torch.set_num_threads(1)
    state.save(replace(state.attempt, stage="card"))
    op = load_module(card.op_file)

    def size(workload: Workload) -> tuple[float, float]:
        params, itemsize = workload.params, getattr(torch, workload.dtype).itemsize
        if not (hasattr(op, "bytes_moved") and hasattr(op, "flops")):
            return math.prod(each for each in params.values() if type(each) is int and each > 0), 0
        return op.bytes_moved(phase=phase, itemsize=itemsize, **params), op.flops(phase=phase, **params)

    workload = min(probe.workloads, key=size)
    state.save(replace(state.attempt, stage="import", workload=workload.name))
    function = load_implementation(probe.implementation, card)
    state.save(replace(state.attempt, stage="gpu"))
    torch.zeros(1, device=device)
    state.save(replace(state.attempt, stage="card"))
    cases = Cases(card, op, workload, device, 0)
    case = cases.make(1, phase)
    state.save(replace(state.attempt, stage="step"))
    cases.step(function, case)
    if device == "cuda":
        torch.cuda.synchronize()
