"""Print a line of JSON for each reference of a bundled card and each scenario of its options: the largest error.

Usage: option_errors.py OP WORKLOAD [REFERENCE]...
A card's helpers have the same names as another's, so each card needs a process of its own.
"""

import json
import sys
from dataclasses import replace

import torch

from forgekernel.cards import Card
from forgekernel.worker.protocol.cards import Side
from forgekernel.worker.protocol.scenarios import Scenario, small_workload
from forgekernel.worker.runtime.loader import LoadedSide, load_op
from forgekernel.worker.scenarios.calls import ScenarioCall
from forgekernel.worker.scenarios.step import by_name
from forgekernel.workspace import Workspace


def largest_error(side, whole, workload):
    card = whole.for_workload(workload)
    op = load_op(card)
    call = ScenarioCall(Scenario(name="", workload=workload, phase="train", seed=1), card, op, None)
    wanted = call.run(by_name(op.oracle, card.outputs), of_reference=True, dtype=torch.float64)
    got = call.run(by_name(side.kernel(card), card.outputs), of_reference=False)
    return max(float((got[name] - each).detach().norm() / each.norm()) for name, each in wanted.items())


def main(op, workload, *names):
    card = Card(Workspace.find().operator(op))
    small = small_workload(card.workload(workload), card.file.ranges)
    whole = card.for_worker()
    files = [each.file for each in whole.options.references]
    for name in names or [name for name, each in card.references.items() if each.implementation.file in files]:
        side = LoadedSide(Side(name, card.references[name].implementation, "reference"), whole)
        for option, table in card.file.options.items():
            for params in table.tries(option, small.device) * table.fits(small):
                try:
                    found = {"error": largest_error(side, whole, replace(small, params=small.params | params))}
                except Exception as error:
                    found = {"raised": f"{type(error).__name__}: {error}"[:200]}
                print(json.dumps({"reference": name, "params": params} | found), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
