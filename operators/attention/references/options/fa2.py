"""FlashAttention 2."""

import functools

import flash_attn
from _flash_options import attend

run = functools.partial(attend, flash_attn)
