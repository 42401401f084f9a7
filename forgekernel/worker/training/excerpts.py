"""Cut a real call down to the sizes of a card's scenarios, for `check` to use as one more of them."""

import io
from collections.abc import Iterable
from dataclasses import replace

import torch

from ..protocol.scenarios import small_workload
from ..protocol.training import Part
from ..scenarios.samples import VERSION
from . import loading
from .calls import Call
from .matching import Match

_MOST_BYTES, _MOST_BYTES_IN_ALL = 16 << 20, 64 << 20


def excerpt_of(call: Call, match: Match) -> bytes:
    """It is empty if it would be too large."""
    small = small_workload(match.workload, match.card.ranges)
    op, dtype, tensors = loading.op_of(match.spec), getattr(torch, small.dtype), call.tensors()
    drawn = op.make_inputs(dtype=dtype, generator=torch.Generator(small.device).manual_seed(0), **small.params)

    def cut(name: str, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach()[tuple(slice(small.params.get(axis)) for axis in match.form.axes[name].split())]

    inputs = {name: cut(name, view.of(tensors)).to(drawn[name].dtype) for name, view in match.adapter.inputs.items()}
    for name, each in inputs.items():
        if not each.is_floating_point():
            # The axis that it indexes may have become shorter.
            inputs[name] = torch.where(each < 0, each, each % (drawn[name].max() + 1).clamp(min=1))
    outputs = zip(match.spec.outputs, match.adapter.outputs, strict=True)
    upstream = {name: cut(name, view.of(call.upstream)) for name, view in outputs if view.path in call.upstream}
    tables = {"inputs": inputs, "upstream": upstream}
    if sum(each.nbytes for table in tables.values() for each in table.values()) > _MOST_BYTES:
        return b""
    # Saving a slice would save all of its tensor.
    copies = {key: {name: each.cpu().clone() for name, each in table.items()} for key, table in tables.items()}
    torch.save({"schema_version": VERSION, **copies}, file := io.BytesIO())
    return file.getvalue()


def within_the_bound(parts: Iterable[Part]) -> list[Part]:
    """The parts, longest first. Only as many keep their sample as fit."""
    room, kept = _MOST_BYTES_IN_ALL, []
    for part in sorted(parts, key=lambda each: -each.ms):
        room -= len(part.sample)
        kept.append(part if room >= 0 else replace(part, sample=b""))
    return kept
