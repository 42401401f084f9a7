"""torch.compile of the plain formula, for each shape apart."""

import _formula
import torch

run = torch.compile(_formula.run, dynamic=False, fullgraph=True)
