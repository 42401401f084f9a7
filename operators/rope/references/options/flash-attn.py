"""flash-attn's Triton rotary embedding. It turns q, k and their upstream gradients in place."""

import functools

from _pairs import rotate
from flash_attn.layers.rotary import apply_rotary_emb

run = functools.partial(rotate, functools.partial(apply_rotary_emb, inplace=True))
