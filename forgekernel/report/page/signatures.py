"""Show the candidate's NCU signature beside its reference's."""

from typing import NamedTuple

from forgekernel import ncu
from forgekernel.ncu.step import QUANTITIES, percent_text, time_text
from forgekernel.nightly.records import Archived, GateRun, Night

_FIGURES = (
    "time_ns",
    "launches",
    "dram_bytes",
    "dram_pct",
    "tensor_pct",
    "occupancy_pct",
    "regs_per_thread",
    "smem_bytes",
    "spill_sectors",
    "bank_conflicts",
)
_KERNELS_SHOWN = 5


class Comparison(NamedTuple):
    gate: GateRun
    archived: Archived
    sentences: list[str]
    # A label, and the candidate's and the reference's figure. None: not measured.
    figures: list[tuple[str, str | None, str | None]]
    # The side, and the kernel's name, time and share.
    kernels: list[tuple[str, str, str, str]]
    gaps: list[str]


def comparisons_of(night: Night | None) -> list[Comparison]:
    gates = sorted(night.gates, key=lambda each: each.status != "red") if night else []
    return [
        _comparison(gate, each)
        for gate in gates
        for each in gate.archived
        if each.candidate_signature or each.reference_signature
    ]


def _figure(name: str, signature: ncu.Signature | None) -> str | None:
    value = QUANTITIES[name].of(signature.kernels) if signature and signature.kernels else None
    return None if value is None else QUANTITIES[name].text(value)


def _comparison(gate: GateRun, archived: Archived) -> Comparison:
    ours, theirs = archived.candidate_signature, archived.reference_signature
    sentences = []
    if ours and theirs and ours.kernels and theirs.kernels:
        sentences = ncu.differences(ours, theirs) or ["Nothing that was measured differs beyond noise."]
    figures = [(QUANTITIES[name].label, _figure(name, ours), _figure(name, theirs)) for name in _FIGURES]
    kernels, gaps = [], []
    for column, (side, signature) in enumerate((("candidate", ours), ("reference", theirs)), 1):
        if signature is None:
            gaps.append(f"The {side} was not profiled.")
            continue
        if signature.source == "cupti":
            gaps.append(f"The {side} has CUPTI's kernel times alone, and no counters.")
        elif any(row[column] is None for row in figures):
            gaps.append(f"ncu did not report every counter for every kernel of the {side}.")
        kernels += [
            (
                side,
                ncu.readable_name(each.name),
                "–" if each.time_ns is None else time_text(each.time_ns),
                "–" if each.pct is None else percent_text(each.pct),
            )
            for each in signature.kernels[:_KERNELS_SHOWN]
        ]
    return Comparison(gate, archived, sentences, [row for row in figures if row[1] or row[2]], kernels, gaps)
