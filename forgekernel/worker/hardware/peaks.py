"""Look up a GPU's data-sheet peaks, and compute the shortest time in which a real step could run."""

import re
from typing import NamedTuple


class Peak(NamedTuple):
    tflops: float  # dense bf16 or fp16 on tensor cores
    gbps: float


# The first row whose words all appear in the GPU's name applies.
_PEAKS = (
    ("h100 pcie", Peak(756, 2000)),
    ("h100 nvl", Peak(835, 3900)),
    ("h100", Peak(989, 3350)),
    ("h200 nvl", Peak(835, 4800)),
    ("h200", Peak(989, 4800)),
    ("a100 40gb", Peak(312, 1555)),
    ("a100 pcie", Peak(312, 1935)),
    ("a100", Peak(312, 2039)),
    ("b200", Peak(2250, 8000)),
)
# Above anything sold, for chips that the table lacks. CPU steps run on one core.
_CEILING = {"cuda": Peak(10_000, 25_000), "cpu": Peak(4, 1000)}
# Room for boost clocks above the data sheet's, and for FLOP counts that include recomputation.
_MARGIN = 0.75


def peak_of(hardware: str | None) -> Peak | None:
    words = set(re.findall(r"[a-z0-9]+", (hardware or "").lower()))
    if "mig" in words:
        return None
    return next((peak for name, peak in _PEAKS if words.issuperset(name.split())), None)


def floor_ms(device: str, hardware: str, flops: float, bytes_moved: float, cache_bytes: int) -> float:
    """The roofline floor. A step may end with a cache full of writes, so those bytes are free."""
    peak = (peak_of(hardware) if device == "cuda" else None) or _CEILING[device]
    return _MARGIN * max(flops / (peak.tflops * 1e9), (bytes_moved - cache_bytes) / (peak.gbps * 1e6))
