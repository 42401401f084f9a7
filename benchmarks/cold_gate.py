"""A whole gate of FlashAttention 3 on `mha-4k`, beside a bare script that imports it and runs one step."""

import argparse
from pathlib import Path

from .whole_commands import compare

CANDIDATE = Path(__file__).resolve().parents[1] / "operators" / "attention" / "references" / "fa3.py"
GATE = ["attention", "gate", str(CANDIDATE), "--workload", "mha-4k"]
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
    compare({"bare script": ["-c", BARE], "forge " + " ".join(GATE[:2]): ["-m", "forgekernel", *GATE]}, samples)


if __name__ == "__main__":
    main()
