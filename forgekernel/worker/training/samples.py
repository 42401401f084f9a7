"""Describe each distinct way in which a step calls its sites, and fetch one real call of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from ..protocol.training import TensorFacts
from .calls import Call, on_upstream
from .sites import Site, intercepted
from .tape import Step
from .values import Tensors, strided_copy, tensors_in

# A site with more tensors is a whole block of a model, which no card describes.
_MOST_TENSORS = 12
# A step may fill the GPU, so a run of it keeps only about this much of the calls' inputs. Others wait for another run.
KEPT_BYTES = 1 << 30
_PLAIN = (torch.Tensor, torch.nn.Parameter)
Key = tuple[object, ...]


@dataclass
class Sample:
    site: Site
    key: Key
    inputs: dict[str, TensorFacts]
    # Whether its call can be kept, which needs few tensors and none that are sharded.
    is_small: bool
    # Reentrant checkpointing first calls a site without gradients, and then with them.
    has_grad: bool
    upstream: dict[str, TensorFacts] = field(default_factory=dict)
    # For each place where it is called, the keys of the calls around it.
    enclosed_by: set[frozenset[Key]] = field(default_factory=set)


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


class Samples:
    """`by_key` is in the order of the calls, so a site comes before those inside it."""

    def __init__(self, step: Step, sites: Sequence[Site]) -> None:
        self._step, self._sites = step, sites
        self.by_key, self._calls = dict[Key, Sample](), dict[Key, Call]()
        # One rank cannot run the step again by itself, so it keeps every call now.
        self._run(lambda _: is_distributed(), math.inf)

    def call_of(self, sample: Sample) -> Call | None:
        if sample.is_small and sample.key not in self._calls and not is_distributed():
            keys = list(self.by_key)
            later = set(keys[keys.index(sample.key) :])
            self.release()
            self._run(later.__contains__, KEPT_BYTES, sample.key)
        return self._calls.get(sample.key)

    def release(self) -> None:
        if not is_distributed():
            self._calls.clear()

    def _run(self, is_wanted: Callable[[Key], bool], room: float, needed: Key | None = None) -> None:
        # A sharded model frees its parameters after each call.
        copy, around, seen = strided_copy if is_distributed() else torch.detach, list[Key](), set[Key]()

        def keep(site: Site, call: Call) -> object:
            nonlocal room
            sample = self._sample(site, call)
            sample.enclosed_by.add(frozenset(around))
            is_first = (sample.key, call.modes.grad) not in seen and call.modes.grad == sample.has_grad
            seen.add((sample.key, call.modes.grad))
            kept = None
            if is_first and sample.is_small and is_wanted(sample.key):
                size = sum(each.nbytes for each in tensors_in(call.arguments, modules=False).values())
                if size <= room or sample.key == needed:
                    kept = self._calls[sample.key] = call.kept(copy)
                    room -= size
            around.append(sample.key)
            try:
                result = site.run(call)
            finally:
                around.pop()
            if is_first:
                on_upstream(result, lambda name, grad: sample.upstream.update(facts_of({name: grad})))
            if kept:
                kept.keep_upstream_of(result, torch.detach)
            return result

        self._step.prepare()
        with intercepted(self._sites, keep):
            self._step.run()
        self._step.clear_gradients()

    def _sample(self, site: Site, call: Call) -> Sample:
        if (key := key_of(site, call)) not in self.by_key:
            tensors = call.tensors()
            is_small = len(tensors) <= _MOST_TENSORS and all(type(each) in _PLAIN for each in tensors.values())
            inputs = facts_of(tensors if is_small else tensors_in(call.arguments, modules=False))
            self.by_key[key] = Sample(site, key, inputs, is_small, has_grad=False)
        self.by_key[key].has_grad |= call.modes.grad
        return self.by_key[key]
