"""Read, compare and gate on Nsight Compute profiles. A signature is the profile of one step, kernel by kernel."""

from forgekernel.ncu.compare import differences
from forgekernel.ncu.gate import GateLine, LineResult, evaluate
from forgekernel.ncu.launches import read_launches
from forgekernel.ncu.metrics import METRICS
from forgekernel.ncu.names import readable_name
from forgekernel.ncu.output import PERMISSION_ERROR, PERMISSION_REMEDY
from forgekernel.ncu.records import Kernel, Launch, NoSignatureError, Signature
from forgekernel.ncu.signature import signature_from_times, signature_of, summary
from forgekernel.ncu.tables import has_ncu_output

__all__ = [
    "METRICS",
    "PERMISSION_ERROR",
    "PERMISSION_REMEDY",
    "GateLine",
    "Kernel",
    "Launch",
    "LineResult",
    "NoSignatureError",
    "Signature",
    "differences",
    "evaluate",
    "has_ncu_output",
    "read_launches",
    "readable_name",
    "signature_from_times",
    "signature_of",
    "summary",
]
