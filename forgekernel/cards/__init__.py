"""Read and validate cards. A card is an operator's folder."""

from forgekernel.cards.card import Card, GateTable, Phase, Reference, find_implementation
from forgekernel.worker.protocol.cards import DeviceName, Implementation, Workload

__all__ = ["Card", "DeviceName", "GateTable", "Implementation", "Phase", "Reference", "Workload", "find_implementation"]
