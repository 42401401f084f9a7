"""torch.compile of the plain formula, for each shape apart."""

import torch
import torch._dynamo
from _formula import run as formula

# Every shape and phase is one compilation. Past the limit `fullgraph` raises, where eager code would run in silence.
torch._dynamo.config.recompile_limit = 256
run = torch.compile(formula, dynamic=False, fullgraph=True)
