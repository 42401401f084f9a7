"""One of `doctor`'s attempts. It records each stage as it begins, so that a crash or a time-out can be placed."""

import json
import os
from pathlib import Path
from typing import Any

from ..protocol.findings import Json


class _State:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._facts: Json = {}

    def note(self, **facts: Any) -> None:
        self._facts |= facts
        self._file.with_suffix(".part").write_text(json.dumps(self._facts))
        self._file.with_suffix(".part").replace(self._file)


def main(order_file: str, state_file: str) -> None:
    order, state = json.loads(Path(order_file).read_text()), _State(Path(state_file))
    try:
        state.note(stage="torch")
        if "implementation" in order:
            _try_reference(order, state)
        else:
            _describe_torch(state)
        state.note(stage="done")
    except BaseException as error:  # `sys.exit` in a reference is a failure like any other
        message = " ".join(str(error).strip().partition("\n")[0].split())[:400]
        state.note(
            error=f"{type(error).__name__}: {message}".removesuffix(": ").encode(errors="replace").decode(),
            missing_module=error.name if isinstance(error, ModuleNotFoundError) else None,
            # CUDA, cuBLAS and cuDNN each have their own words for it, and no type in common.
            out_of_memory="out of memory" in message.lower() or "ALLOC" in message,
        )
    # A library's threads and exit handlers would only hold up the answer.
    os._exit(0)


def _describe_torch(state: _State) -> None:
    import torch

    state.note(stage="gpu", rocm=torch.version.hip, cxx11_abi=torch.compiled_with_cxx11_abi())
    if torch.version.hip and torch.cuda.is_available():
        state.note(gpu=torch.cuda.get_device_name())
    elif torch.version.cuda and not torch.version.hip:
        state.note(capability="{}.{}".format(*torch.cuda.get_device_capability()))


def _try_reference(order: Json, state: _State) -> None:
    import torch

    from ..runtime.cases import Cases
    from ..runtime.loader import load_implementation, load_module

    card, phase, device = order["card"], order["phase"], order["device"]
    torch.set_num_threads(1)
    state.note(stage="card")
    op = load_module(card["op_file"])

    def size(workload: Json) -> tuple[float, float]:
        params, itemsize = workload["params"], getattr(torch, workload["dtype"]).itemsize
        return op.bytes_moved(phase=phase, itemsize=itemsize, **params), op.flops(phase=phase, **params)

    workload = min(order["workloads"], key=size)
    state.note(stage="import", workload=workload["name"])
    function = load_implementation(order["implementation"], card)
    state.note(stage="gpu")
    torch.zeros(1, device=device)
    state.note(stage="card")
    cases = Cases(card, op, workload, device, 0)
    case = cases.make(1, phase)
    state.note(stage="step")
    cases.step(function, case)
    if device == "cuda":
        torch.cuda.synchronize()
