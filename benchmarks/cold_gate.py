"""A whole gate of FlashAttention 3 on `mha-4k`, beside a bare script that imports it and runs one step."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
    commands = {"bare script": ["-c", BARE], "forge " + " ".join(GATE[:2]): ["-m", "forgekernel", *GATE]}
    times_s: dict[str, list[float]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as workspace:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(1 + samples):
            for name, command in commands.items():
                start = time.perf_counter()
                subprocess.run([sys.executable, *command], cwd=workspace, env=env, stdout=sys.stderr, check=True)
                times_s[name].append(time.perf_counter() - start)
    medians_s = {name: statistics.median(each[1:]) for name, each in times_s.items()}
    for name, median_s in medians_s.items():
        print(f"{name:25} {median_s:5.1f} s  {median_s / medians_s['bare script']:.1f}×")


if __name__ == "__main__":
    main()
