"""FlashAttention 3."""

import functools

import flash_attn_interface
from _flash_options import attend

run = functools.partial(attend, flash_attn_interface)
