"""Whole gates of FlashAttention 3 on `mha-4k`, beside a bare script that imports it and runs one step.

The first gate imports torch, and the next finds it in the fork server.
"""

import argparse
from pathlib import Path

from .whole_commands import compare

CANDIDATE = Path(__file__).resolve().parents[1] / "operators" / "attention" / "references" / "fa3.py"
FORGE = ["-m", "forgekernel", "attention"]
BASELINE = [*FORGE, "baseline", "--workload", "mha-4k", "--ref", "fa3", "--repeat", "1", "--no-ncu", "--force"]
GATE = [*FORGE, "gate", str(CANDIDATE), "--workload", "mha-4k"]
BARE = """
import torch, flash_attn_interface
q, k, v = (torch.randn(4, 4096, 16, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(3))
out = flash_attn_interface.flash_attn_func(q, k, v, causal=True)
out = out[0] if isinstance(out, tuple) else out
out.backward(torch.randn_like(out))
torch.cuda.synchronize()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3, help="of each, after one that warms the caches (default: 3)")
    samples = parser.parse_args().samples
    # A first gate starts a fork server of its own, which has ended by the time of the next sample.
    commands = {"bare script": ["-c", BARE], "first gate": ["FORGE_KEEP_WARM_S=1", *GATE], "next gate": GATE}
    compare(commands, samples, first=[BASELINE])


if __name__ == "__main__":
    main()
