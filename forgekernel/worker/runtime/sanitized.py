"""Run a few steps of an implementation, as the program that compute-sanitizer watches."""

import contextlib
import os
from pathlib import Path

import torch

from ..protocol import codec
from ..protocol.runtime import SanitizedRun
from ..scenarios.calls import ScenarioCall
from ..scenarios.step import by_name
from .loader import load_op, load_side


def main(run_file: str) -> None:
    request = codec.loads(SanitizedRun, Path(run_file).read_bytes())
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
