"""Check the replacements of `forge step` on every call that the step makes."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch

from ..protocol.findings import it_raised
from ..runtime.binding import Unbindable
from . import CannotStudy, checking, variations
from .calls import Call, Runner, Write
from .checking import Findings
from .overwrites import Reads
from .samples import KEPT_BYTES, Key
from .sites import Site, intercepted
from .tape import Step


class Incorrect(Exception):
    """Its arguments are the reasons."""


@dataclass(frozen=True)
class Replacement:
    # As the user gave it.
    name: str
    run: Runner
    oracle: Runner | None = None


class Swaps:
    """A replacement is for all calls of a site, or for those with one key."""

    def __init__(self, step: Step, by_site: Mapping[Site, Mapping[Key | None, Replacement]]) -> None:
        self._step, self._by_site, self._layers = step, by_site, step.modules
        self.checked, self.notes = collections.Counter[str](), dict[str, None]()

    def _intercepted(
        self, handle: Callable[[Site, Call, Replacement], object]
    ) -> contextlib.AbstractContextManager[None]:
        """A site that is called inside a replaced one keeps its own code."""
        is_inside = False

        def handler(site: Site, call: Call) -> object:
            nonlocal is_inside
            if is_inside or not (replacement := self._by_site[site].get(None) or self._by_site[site].get(call.key())):
                return site.run(call)
            is_inside = True
            try:
                return handle(site, call, replacement)
            finally:
                is_inside = False

        return intercepted(self._by_site, handler)

    def installed(self, *, swapped: bool) -> contextlib.AbstractContextManager[None]:
        """Without `swapped` the calls take the same detour, so that its cost counts for neither side."""
        return self._intercepted(lambda site, call, replacement: (replacement if swapped else site).run(call))

    def _layer(self, call: Call) -> str:
        """The name in the model of the site's module, or of the nearest one that has called it."""
        frame, callers = inspect.currentframe(), [*call.arguments.values()][:1]
        while frame := frame and frame.f_back:
            callers.append(frame.f_locals.get("self"))
        modules = (each for each in callers if isinstance(each, torch.nn.Module) and each in self._layers)
        return next((f"the layer {self._layers[each]}" for each in modules), "the training loop")

    def _calls(self) -> Iterator[tuple[int, str, Site, Call, Replacement]]:
        """Every call, with its number and its layer. The model runs its own code, so no error reaches a later call."""
        done, room, kept = 0, 0, list[tuple[int, str, Site, Call, Replacement]]()

        def keep(site: Site, call: Call, replacement: Replacement) -> object:
            nonlocal room
            if (number := next(numbers)) < done or room <= 0:
                return site.run(call)
            kept.append((number, self._layer(call), site, copy := call.kept(), replacement))
            room -= sum(each.nbytes for each in copy.tensors().values())
            copy.keep_upstream_of(result := site.run(call))
            return result

        while True:
            numbers, room = itertools.count(), KEPT_BYTES
            self._step.prepare()
            with self._intercepted(keep):
                self._step.run()
            self._step.clear_gradients()
            done += len(kept)
            while kept:
                yield kept.pop(0)
            if done >= next(numbers):
                return

    def check(self, progress: Callable[[str], None]) -> None:
        """Raise `Incorrect`, or `CannotStudy` if a replacement raises."""
        writers, seen = dict[int, tuple[list[Write], str]](), set[tuple[Site, Key]]()
        for number, layer, site, call, replacement in self._calls():
            progress(f"checking {replacement.name} in {layer}")
            place = f"{replacement.name}, at {site.name} in {layer},"
            found = self._check_call(site, call, replacement, place)
            if call.upstream and (site, call.key()) not in seen:
                seen.add((site, call.key()))
                other = variations.with_other_values(call)
                self._check_call(site, other, replacement, place, " with other weights and indices")
                self._check_call(
                    site, variations.scaled(other, variations.TINY), replacement, place, " on a tiny input"
                )
            self.checked[site.name] += 1
            if found.writes:
                writers[number] = found.writes, place
        if writers:
            progress("looking for later reads of what is overwritten")
            self._check_overwrites(writers)

    def _check_call(self, site: Site, call: Call, replacement: Replacement, place: str, when: str = "") -> Findings:
        try:
            found = checking.Expected(site.run, replacement.oracle, call).check(replacement.run)
        except CannotStudy as cause:
            raise CannotStudy(f"{site.name} cannot be checked, because {cause}") from None
        except Unbindable as advice:
            raise CannotStudy(f"{place} cannot be called. {advice}") from None
        except Exception as error:
            raise CannotStudy(f"{place} failed{when}. {it_raised(error)}") from error
        if found.faults:
            raise Incorrect(" ".join([f"{place} is wrong{when}.", *found.faults]))
        for name in found.loose:
            self.notes[f"{site.name} itself computes {name} so inexactly that an error of 5% in it may pass."] = None
        if found.in_float32:
            self.notes[f"{site.name} was checked against float32, because float64 did not fit in memory."] = None
        return found

    def _check_overwrites(self, writers: Mapping[int, tuple[list[Write], str]]) -> None:
        numbers, reads = itertools.count(), Reads()

        def fill(site: Site, call: Call, _: Replacement) -> object:
            writer = writers.get(next(numbers))
            return reads.run(site.run, call, *writer) if writer else site.run(call)

        with self._intercepted(fill):
            harmful = reads.in_step(self._step)
        if harmful:
            raise Incorrect(f"{harmful[0].write.by(harmful[0].place)}, which the step reads later.")
