"""Find the functions and kernels that a step's `--swap` and `--use` name."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from forgekernel.cards import Card, Implementation
from forgekernel.cards.locations import files_of, find_implementation
from forgekernel.errors import UsageError
from forgekernel.workspace import Workspace


@dataclass(frozen=True)
class Replacements:
    # By site.
    functions: dict[str, Implementation]
    # Both by operator.
    cards: dict[str, Card]
    kernels: dict[str, Implementation]
    # As the user typed them.
    label: str

    @staticmethod
    def find(workspace: Workspace, swaps: Mapping[str, str], uses: Mapping[str, str], base: Path) -> "Replacements":
        cards = {op: Card(workspace.operator(op)) for op in uses}
        return Replacements(
            functions={site: find_implementation(location, base) for site, location in swaps.items()},
            cards=cards,
            kernels={op: _kernel(cards[op], location, base) for op, location in uses.items()},
            label=", ".join(f"{name}={each}" for name, each in (*swaps.items(), *uses.items())) or "nothing replaced",
        )

    @property
    def files(self) -> list[Path]:
        return [file for each in (*self.functions.values(), *self.kernels.values()) for file in files_of(each)]


def _kernel(card: Card, location: str, base: Path) -> Implementation:
    if not card.file.sites:
        raise UsageError(f"The card {card.op} has no [[sites]], so no site can match it. Add one, or swap the site.")
    if location in card.references:
        return card.references[location].implementation
    try:
        return find_implementation(location, base)
    except UsageError as error:
        raise UsageError(f"{error} Or name a reference: {', '.join(card.references)}.") from None
