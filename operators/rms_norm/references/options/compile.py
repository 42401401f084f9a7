"""torch.compile of the plain formula, for each shape apart."""

import torch
from _formula import run as formula

run = torch.compile(formula, dynamic=False, fullgraph=True)
