"""Match a --select value against the timings of one output."""

from functools import cached_property

from forgekernel.readers.entries import Entry, terms_of
from forgekernel.readers.vocabulary import phase_of, words_of


class Selector:
    """Matches selections against the entries of one output, from the most exact way to the loosest."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries

    def matches(self, select: str) -> list[Entry]:
        wanted = frozenset(term.lower() for term in terms_of(select))
        if not wanted:
            return []
        found = [entry for entry, terms in zip(self._entries, self._terms, strict=True) if wanted <= terms]
        found = found or self._by_words(select)
        results = [entry for entry in found if not entry.timing.subject.aside] or found
        return [entry for entry in results if wanted in (_lower(entry.terms), _lower(case_terms(entry)))] or results

    @cached_property
    def _terms(self) -> list[frozenset[str]]:
        return [_all_terms(entry) for entry in self._entries]

    def _by_words(self, select: str) -> list[Entry]:
        """Match loosely by words, which accepts results.flash, seq=512,cudnn or a part of a long name."""
        parts = [term.lower() for part in select.replace(",", " ").split() for term in terms_of(part)]
        pairs = {part for part in parts if "=" in part}
        words = words_of(" ".join(part.replace(".", " ") for part in parts if "=" not in part))
        phase = phase_of(words)
        return [
            entry
            for entry, terms in zip(self._entries, self._terms, strict=True)
            if pairs <= terms
            and (pairs or words)
            and phase in (None, entry.timing.subject.phase)
            and set(words)
            <= set(
                words_of(" ".join((*terms, entry.timing.place, entry.timing.subject.hardware or "")).replace(".", " "))
            )
        ]


def case_terms(entry: Entry) -> tuple[str, ...]:
    return tuple(dict.fromkeys(term for text in entry.case for term in terms_of(text)))


def spellings(entry: Entry) -> list[str]:
    """List --select values that may pick `entry` alone, the most descriptive first. The last always does."""
    name, line = "/".join(entry.terms), f"line{entry.timing.line}"
    key = "/".join(terms_of(entry.timing.place)) if " " not in entry.timing.place else ""
    return [spelling for spelling in (name, name and f"{name}/{line}", line, key, f"time{entry.position}") if spelling]


def _all_terms(entry: Entry) -> frozenset[str]:
    timing = entry.timing
    fields = [f"{key}={value}" for key, value in timing.subject.fields.items()]
    texts = (*entry.case, *fields, timing.place, f"line{timing.line}", f"time{entry.position}")
    return _lower((*entry.terms, *(term for text in texts for term in terms_of(text))))


def _lower(terms: tuple[str, ...]) -> frozenset[str]:
    return frozenset(term.lower() for term in terms)
