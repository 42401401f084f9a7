"""Check and time a card's installed references on one real call of a site."""

from ..protocol.findings import it_raised
from ..protocol.training import LibraryTrial
from . import timing
from .calls import Call
from .checking import Expected
from .matching import Match
from .sites import Site


def trials(site: Site, call: Call, match: Match) -> list[LibraryTrial]:
    device, expected, found = match.workload.device, None, []
    own_ms = timing.call_ms(site.run, call, on_gpu=device == "cuda")
    for name, library in match.card.libraries.items():
        if library.device not in (None, device):
            continue
        try:
            run, expected = match.runner(library.implementation), expected or Expected(site.run, match.oracle(), call)
            if faults := expected.check(run).faults:
                found.append(LibraryTrial(name, None, f"It is wrong on this call. {faults[0]}"))
            else:
                found.append(LibraryTrial(name, timing.call_ms(run, call, on_gpu=device == "cuda") / own_ms))
        except Exception as error:
            found.append(LibraryTrial(name, None, it_raised(error)))
    return found
