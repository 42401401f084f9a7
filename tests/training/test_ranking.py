"""`capture` weighs the GPU time that a library saves against the host time that it adds."""

import pytest

from forgekernel.worker.protocol.training import LibraryTrial, Part
from forgekernel.workflows.training.capture import savings_of

TRIALS = [
    LibraryTrial("compiled", 0.1, added_host_ms=0.05),
    LibraryTrial("fused", 0.5, added_host_ms=-0.01),
    LibraryTrial("costly", 0.05, added_host_ms=0.5),
    LibraryTrial("slower", 1.2, added_host_ms=-0.03),
]


@pytest.mark.parametrize(("host_bound", "worthwhile"), [(False, ["compiled", "fused"]), (True, ["fused"])])
def test_a_library_must_save_more_than_its_host_time_costs(host_bound, worthwhile):
    savings = savings_of([Part(name="norm", forward_ms=20, calls=60, libraries=TRIALS)], host_bound=host_bound)
    assert [each.name for each in savings if each.is_worthwhile(20)] == worthwhile
    compiled = next(each for each in savings if each.name == "compiled")
    assert (compiled.saves_ms, compiled.adds_host_ms) == pytest.approx((18, 3))
