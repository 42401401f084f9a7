"""The plain formula in eager PyTorch."""

import _formula

run = _formula.run
