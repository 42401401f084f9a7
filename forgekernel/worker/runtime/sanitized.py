"""Run a few steps of an implementation, as the program that compute-sanitizer watches."""

import contextlib
import os
import time
from pathlib import Path

import torch

from ..protocol import codec
from ..protocol.runtime import SanitizedRun
from ..scenarios.calls import ScenarioCall
from ..scenarios.step import by_name
from .fork_server import import_torch
from .loader import load_op, load_side

_POLL_S = 0.02


def main(run_file: str) -> None:
    """It starts before the file exists, and leaves the GPU alone until then."""
    import_torch("cuda")
    while (request := codec.read(SanitizedRun, Path(run_file))) is None:
        time.sleep(_POLL_S)
    card = request.card.for_workload(request.scenarios[0].workload)
    op, run = load_op(card), by_name(load_side(request.side, card), card.outputs, card.state)
    completed = 0
    for scenario in request.scenarios:
        # A kernel may decline a shape. After an illegal access, the sanitizer's log has the details.
        with contextlib.suppress(Exception):
            ScenarioCall(scenario, card, op, None).run(run, of_reference=False)
            torch.cuda.synchronize()
            completed += 1
    os._exit(0 if completed else 1)
