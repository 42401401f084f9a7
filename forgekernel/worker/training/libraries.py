"""Check and time a card's installed references on one real call of a site."""

from collections.abc import Mapping

from ..protocol.findings import it_raised
from ..protocol.training import LibraryTrial
from . import samples, timing
from .calls import Call, Write
from .checking import Expected
from .matching import Match
from .overwrites import Reads
from .samples import Key
from .sites import Site, intercepted
from .tape import Step

# Each trial, with what that library writes over.
Trials = dict[LibraryTrial, list[Write]]


def trials(site: Site, call: Call, match: Match) -> Trials:
    device, expected, tried = match.workload.device, None, Trials()
    own = timing.call_time(site.run, call, on_gpu=device == "cuda")
    for name, library in match.card.libraries.items():
        if library.device not in (None, device):
            continue
        try:
            run, expected = match.runner(library.implementation), expected or Expected(site.run, match.oracle(), call)
            if (found := expected.check(run)).faults:
                tried[LibraryTrial(name, None, f"It is wrong on this call. {found.faults[0]}")] = []
            else:
                ms, host_ms = timing.call_time(run, call, on_gpu=device == "cuda")
                tried[LibraryTrial(name, ms / own.ms, added_host_ms=host_ms - own.host_ms)] = found.writes
        except Exception as error:
            tried[LibraryTrial(name, None, it_raised(error))] = []
    return tried


def without_harmful_writes(
    step: Step, sites: list[Site], by_key: Mapping[Key, Trials]
) -> dict[Key, list[LibraryTrial]]:
    """One run of the step shows which libraries write over a tensor that it reads later.

    That run may leave NaN in the weights, so it must be the last.
    """
    writes = {key: list({one for each in tried.values() for one in each}) for key, tried in by_key.items()}
    reads, harmful = Reads(), {}

    def fill(site: Site, call: Call) -> object:
        key = samples.key_of(site, call)
        return reads.run(site.run, call, writes[key], key) if writes.get(key) else site.run(call)

    if any(writes.values()) and not samples.is_distributed():
        with intercepted(sites, fill):
            harmful = dict.fromkeys(reads.in_step(step))

    def judged(key: Key, trial: LibraryTrial) -> LibraryTrial:
        harm = next((each for each in by_key[key][trial] if (key, each) in harmful), None)
        return LibraryTrial(trial.name, None, f"{harm.by('It')}, which the step reads later.") if harm else trial

    return {key: [judged(key, each) for each in tried] for key, tried in by_key.items()}
