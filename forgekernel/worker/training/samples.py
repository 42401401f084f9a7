"""Keep one real call for each distinct way in which a step calls its sites."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from ..protocol.training import TensorFacts
from .calls import Call
from .sites import Site, intercepted
from .tape import Step
from .values import Tensors, strided_copy, tensors_in

# A site with more tensors is a whole block of a model, which no card describes.
_MOST_TENSORS = 12
_PLAIN = (torch.Tensor, torch.nn.Parameter)
Key = tuple[object, ...]


@dataclass
class Sample:
    site: Site
    inputs: dict[str, TensorFacts]
    upstream: dict[str, TensorFacts] = field(default_factory=dict)
    call: Call | None = None


def facts_of(tensors: Tensors) -> dict[str, TensorFacts]:
    dense = {name: each for name, each in tensors.items() if each.layout == torch.strided and not each.is_nested}
    return {
        name: TensorFacts(list(each.shape), str(each.dtype).removeprefix("torch."), list(each.stride()))
        for name, each in dense.items()
    }


def key_of(site: Site, call: Call) -> Key:
    if len(call.tensors()) <= _MOST_TENSORS:
        return site, *call.key()
    return site, *((each.shape, each.dtype) for each in tensors_in(call.arguments, modules=False).values())


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def take(step: Step, sites: Sequence[Site]) -> dict[Key, Sample]:
    samples: dict[Key, Sample] = {}
    # A sharded model frees its parameters after each call.
    copy = strided_copy if is_distributed() else torch.detach

    def keep(site: Site, call: Call) -> object:
        key, tensors = key_of(site, call), call.tensors()
        # Reentrant checkpointing first calls a site without gradients, and then with them.
        if key in samples and not (call.modes.grad and (old := samples[key].call) and not old.modes.grad):
            return site.run(call)
        is_small = len(tensors) <= _MOST_TENSORS and all(type(each) in _PLAIN for each in tensors.values())
        inputs = facts_of(tensors if is_small else tensors_in(call.arguments, modules=False))
        sample = samples[key] = Sample(site, inputs, call=call.kept(copy) if is_small else None)
        result = site.run(call)

        def note(name: str, grad: torch.Tensor | None) -> None:
            sample.upstream |= {} if grad is None else facts_of({name: grad})

        for name, output in tensors_in(result, "out").items():
            if output.grad_fn:
                output.register_hook(functools.partial(note, name))
        if sample.call:
            sample.call.keep_upstream_of(result, torch.detach)
        return result

    step.prepare()
    with intercepted(sites, keep):
        step.run()
    return samples
