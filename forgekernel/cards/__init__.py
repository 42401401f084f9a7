"""Read and validate cards. A card is an operator's folder."""

from forgekernel.cards.card import Card, Device, GateTable, Implementation, Phase, Reference, Workload

__all__ = ["Card", "Device", "GateTable", "Implementation", "Phase", "Reference", "Workload"]
