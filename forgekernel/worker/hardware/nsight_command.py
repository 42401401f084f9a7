"""Build ncu's command line. It is built only here, so that no use of ncu can change the GPU's clocks."""

from collections.abc import Sequence
from pathlib import Path

from ..protocol.findings import JobFailure
from . import inventory


def build(metrics: Sequence[str], report: Path, program: Sequence[str], *, first_launch: bool = False) -> list[str]:
    """It profiles what `program` runs between `cudaProfilerStart` and `cudaProfilerStop`, or else its first launch."""
    if (ncu := inventory.cuda_tool("ncu")) is None:
        raise JobFailure(
            "ncu was not found. Install Nsight Compute, which comes with the CUDA toolkit, and put ncu on the PATH."
        )
    scope = ("--launch-count", "1") if first_launch else ("--profile-from-start", "off")
    output = ("--csv", "--page", "raw", "--log-file", str(report))
    return [ncu, "--clock-control", "none", *scope, *output, "--metrics", ",".join(metrics), *program]
