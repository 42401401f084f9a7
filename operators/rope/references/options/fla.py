"""fla's rotary embedding. It returns new tensors, because its in-place form refuses autograd's leaves."""

import functools

from _pairs import rotate
from fla.modules.rotary import rotary_embedding

run = functools.partial(rotate, rotary_embedding)
