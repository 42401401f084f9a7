"""Compile and autotune kernels, pack the results into one file, and load that file.

Only `warming`, `turns` and `compilers` import torch, and they run in processes of their own.
"""


class Refusal(Exception):
    """The file is damaged, unsafe or made for another machine, or the folder cannot take it. No retry would help."""
