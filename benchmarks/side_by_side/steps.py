"""The steps that every timer is given, and the slowdown that is planted in them."""

from pathlib import Path
from typing import NamedTuple

from forgekernel.cards import Card, Implementation, Workload
from forgekernel.workspace import Workspace

WORKSPACE = Path(__file__).parent
PLANTED = 0.005
# Halfway to the planted slowdown.
STRICT = 0.9975
# For both sides together.
SAMPLING_S = 0.5
# The trials with a planted slowdown, and the least that any timer gets without one.
FEW_TRIALS = 5
# About 10 µs and 1 ms.
SPIN_CYCLES = (20_000, 2_000_000)

_PLANTED_FILE = """
import importlib.util
import sys

import torch

sys.path.append({folder!r})
spec = importlib.util.spec_from_file_location("unplanted", {file!r})
unplanted = importlib.util.module_from_spec(spec)
spec.loader.exec_module(unplanted)


def run(**inputs):
    torch.cuda._sleep({cycles})
    return unplanted.run(**inputs)
"""


class Step(NamedTuple):
    name: str
    op: str
    workload_name: str
    reference_name: str
    phase: str
    # Of 100 µs and more. In a shorter one, the shortest kernel is far more than the planted share.
    is_long: bool = True

    @property
    def card(self) -> Card:
        return Card(Workspace.find(WORKSPACE).operator(self.op))

    @property
    def workload(self) -> Workload:
        return self.card.workloads[self.workload_name]

    @property
    def reference(self) -> Implementation:
        return self.card.references[self.reference_name].implementation

    def planted(self, cycles: int, folder: Path) -> Implementation:
        """The reference, after a kernel that spins for that many cycles."""
        file, original = folder / f"planted_{self.op}_{cycles}.py", Path(self.reference.file)
        file.write_text(_PLANTED_FILE.format(folder=str(original.parent), file=str(original), cycles=cycles))
        return Implementation(str(file))


STEPS = (
    Step("add", "add", "n1k", "torch", "fwd", is_long=False),
    Step("RMSNorm fwd", "rms_norm", "h4k", "liger", "fwd", is_long=False),
    Step("GDN t256", "gated_delta_rule", "t256", "fla", "train", is_long=False),
    Step("FA3 fwd", "attention", "mha-4k", "fa3", "fwd"),
    Step("FA3 train", "attention", "mha-4k", "fa3", "train"),
    Step("GDN t8k", "gated_delta_rule", "t8k", "fla", "train"),
    Step("Liger CE", "cross_entropy", "v248k", "liger", "train"),
)
