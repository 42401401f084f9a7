"""Measure the seconds that the default scenarios add to a gate of one workload, with warm caches.

Usage: python benchmarks/scenario_cost.py OP CANDIDATE WORKLOAD
"""

import sys
import time
from unittest import mock

import forgekernel
from forgekernel.cards.card import Card


def main(op: str, candidate: str, workload: str) -> None:
    def gate_s() -> float:
        start = time.monotonic()
        result = forgekernel.gate(op, candidate, workloads=[workload])
        if result.speedup is None:
            sys.exit(f"The gate did not reach a comparison: {' '.join(result.reasons)}")
        for each in (each for each in result.scenarios if each.outcome != "right"):
            print(f"{each.outcome}: {each.name}. {each.sentence}")
        return time.monotonic() - start

    cold_s, with_s = gate_s(), gate_s()
    with mock.patch.object(Card, "scenario_settings", return_value=None):
        without_s = gate_s()
    print(f"{op} {workload}: first {cold_s:.1f} s, then {with_s:.1f} s, and {without_s:.1f} s without scenarios")


if __name__ == "__main__":
    main(*sys.argv[1:])
