"""One reference's first training step in this fresh process, as a user's script meets it. Prints one JSON line.

`warm_cache.py` runs it. It shares no counting with `forge warmup`: kernels are counted by the files that appear in
the caches, and autotuning by the calls of the two autotuners' timing methods.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from forgekernel.worker.protocol import codec
from forgekernel.worker.protocol.cards import CardSpec, Implementation, Workload

KINDS = {
    "new_triton_kernels": ("TRITON_CACHE_DIR", "**/*.cubin"),
    "new_autotune_results": ("TRITON_CACHE_DIR", "**/*.autotune.json"),
    "new_launchers": ("TRITON_CACHE_DIR", "**/*.so"),
    "new_torch_graphs": ("TORCHINDUCTOR_CACHE_DIR", "fxgraph/*/*/*"),
    "new_torch_autotune_results": ("TORCHINDUCTOR_CACHE_DIR", "**/*.best_config"),
    "new_torch_libraries": ("TORCHINDUCTOR_CACHE_DIR", "**/*.so"),
}
AUTOTUNERS = {
    "triton.runtime.autotuner": ("Autotuner", "_bench"),
    "torch._inductor.runtime.triton_heuristics": ("CachingAutotuner", "bench"),
}


def cached() -> dict[str, set[tuple[Path, int]]]:
    return {
        kind: {(file, file.stat().st_mtime_ns) for file in Path(os.environ[variable]).glob(pattern)}
        for kind, (variable, pattern) in KINDS.items()
    }


def count_calls(owner: type, name: str, calls: list[str]) -> None:
    original = getattr(owner, name)

    def counted(*arguments: Any, **options: Any) -> Any:
        calls.append(name)
        return original(*arguments, **options)

    setattr(owner, name, counted)


def main(card: CardSpec, implementation: Implementation, workload: Workload) -> None:
    before, start = cached(), time.perf_counter()
    import torch

    from forgekernel.worker.runtime.loader import load_implementation, load_module

    op, run = load_module(card.op_file), load_implementation(implementation, card)
    imported = time.perf_counter()

    timed: list[str] = []
    if "torch._dynamo" in sys.modules:
        import torch._inductor.runtime.triton_heuristics
    for module, (owner, method) in AUTOTUNERS.items():
        if module in sys.modules:
            count_calls(getattr(sys.modules[module], owner), method, timed)
    on_gpu = workload.device == "cuda"
    if not on_gpu:
        torch.set_num_threads(1)
    generator = torch.Generator(workload.device).manual_seed(0)
    inputs = op.make_inputs(dtype=getattr(torch, workload.dtype), generator=generator, **workload.params)
    leaves = [inputs[name].requires_grad_() for name in card.differentiable]
    synchronize = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    synchronize()

    ready = time.perf_counter()
    returned: Any = run(**inputs)
    outputs = zip(card.outputs, returned if isinstance(returned, tuple | list) else [returned], strict=True)
    roots = [output for name, output in outputs if name not in card.auxiliary]
    torch.autograd.grad(
        roots, leaves, [torch.randn(each.shape, dtype=each.dtype, device=each.device) for each in roots]
    )
    synchronize()
    times = {"imports_s": imported - start, "inputs_s": ready - imported, "first_step_s": time.perf_counter() - ready}
    counts = {kind: len(files - before[kind]) for kind, files in cached().items()}
    print(json.dumps(times | counts | {"configurations_timed": len(timed)}))


if __name__ == "__main__":
    main(*codec.loads(tuple[CardSpec, Implementation, Workload], sys.argv[1].encode()))
