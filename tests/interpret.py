"""Run a Triton candidate in Triton's interpreter, and print its relative errors against the card's oracle."""

import json
import sys
from pathlib import Path

import torch

from forgekernel.worker.runtime.loader import load_module

file, names, params = Path(sys.argv[1]), sys.argv[2].split(), json.loads(sys.argv[3])
op, generator = load_module(str(file.parent.parent / "op.py")), torch.Generator().manual_seed(0)
inputs = op.make_inputs(dtype=torch.float32, generator=generator, **params)
results = []
for function, dtype in ((load_module(str(file)).run, torch.float32), (op.oracle, torch.float64)):
    leaves = {name: inputs[name].to(dtype, copy=True).requires_grad_() for name in names}
    out = function(**inputs | leaves)
    upstream = torch.randn(out.shape, generator=generator.manual_seed(1)).to(dtype)
    results.append((out, *torch.autograd.grad(out, list(leaves.values()), upstream)))
print(json.dumps([((got - wanted).norm() / wanted.norm()).item() for got, wanted in zip(*results, strict=True)]))
