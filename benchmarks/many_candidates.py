"""Rank generated kernels with `compare`, beside a script that gives each a process, `allclose` and `do_bench`.

The kernels are the fused RMSNorm with other tilings. A third of them are wrong or crash. Each has a source of its own,
and each method has a Triton cache of its own, so both have to compile every kernel. As in KernelBench, whose method the
script follows, only the forward pass is checked and timed.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import forgekernel

CARD = Path(__file__).resolve().parents[1] / "operators" / "rms_norm"
TILINGS = list(itertools.product((512, 256, 1024, 2048), (16, 8, 32)))
# The text to replace, and its replacement. The last two are right on the timed shape.
FAULTS = [
    ("values * inverse * gains", "values * inverse"),
    ("tl.rsqrt(", "tl.inverse_root("),
    ("tl.sum(values * values)", "tl.sum(values)"),
    ("tl.store(inverses + row,", "tl.store(inverses + (row << 32),"),
    ("import functools", "import functools, ctypes; ctypes.string_at(0)"),
    ("tl.arange(0, BLOCK)\n    inside = columns < width", "tl.arange(0, BLOCK)\n    inside = columns < BLOCK"),
    ("x.contiguous(), weight", "x, weight"),
]
SCRIPT = """
import runpy, sys, torch, triton.testing
run, plain = (runpy.run_path(file)["run"] for file in sys.argv[1:])
inputs = *(torch.randn(shape, device="cuda").bfloat16() for shape in ((4096, 4096), 4096)), 1e-6
assert torch.allclose(run(*inputs), plain(*inputs), rtol=2e-2, atol=2e-2)
print(triton.testing.do_bench(lambda: run(*inputs)))
"""


def generate(count: int, folder: Path) -> dict[Path, bool]:
    """Write the kernels. Returns whether each is right."""
    original, faults, files = (CARD / "candidates" / "fused_triton.py").read_text(), itertools.cycle(FAULTS), {}
    for number, (elements, warps) in zip(range(count), itertools.cycle(TILINGS)):
        edits = [
            ("WARP = 512", f"WARP = {elements}"),
            ("min(16,", f"min({warps},"),
            (" _forward", f" _forward_{number}"),
        ]
        is_right, text = number % 3 != 1, original
        for old, new in edits if is_right else [*edits, next(faults)]:
            assert old in text, old
            text = text.replace(old, new)
        files[file := folder / f"kernel_{number}.py"] = is_right
        file.write_text(text)
    return files


def _by_script(file: Path, cache: Path) -> bool:
    command = [sys.executable, "-c", SCRIPT, str(file), str(CARD / "references" / "torch.py")]
    env = os.environ | {"TRITON_CACHE_DIR": str(cache)}
    return subprocess.run(command, env=env, capture_output=True, check=False).returncode == 0


def _show(method: str, seconds: float, passed: dict[Path, bool], truth: dict[Path, bool]) -> None:
    mistaken = [file.stem for file in passed if passed[file] != truth[file]]
    print(f"{method}: {len(passed)} kernels in {seconds:.1f} s, {60 * len(passed) / seconds:.1f} a minute.", end=" ")
    print(f"Wrong verdicts: {', '.join(mistaken) or 'none'}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=50, help="how many to generate (default: 50)")
    parser.add_argument("--by-script", type=int, help="give only so many to the script (default: all)")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.monotonic()
        truth = generate(flags.kernels, folder)
        os.environ["TRITON_CACHE_DIR"] = str(folder / "cache")
        options = forgekernel.Options(workspace=folder)
        ranking = forgekernel.compare(
            "rms_norm", list(truth), no_refs=True, workloads=["h4k"], phase="fwd", options=options
        )
        rows = {Path(row.name).name: row for row in ranking.workloads[0].ranking}
        passed = {file: rows[file.name].ms is not None for file in truth}
        _show("compare", time.monotonic() - start, passed, truth)
        start = time.monotonic()
        passed = {file: _by_script(file, folder / "other-cache") for file in list(truth)[: flags.by_script]}
        _show("script", time.monotonic() - start, passed, truth)


if __name__ == "__main__":
    main()
