"""Turn the text of ncu's tables into launches, each counted once."""

import re
from decimal import Decimal
from typing import NamedTuple

from forgekernel.ncu.metrics import TIME
from forgekernel.ncu.numerals import decimal_mark, doubtful_mark, readings
from forgekernel.ncu.records import Dims, Launch, NoSignatureError
from forgekernel.ncu.tables import Cell, Identity, Table, read_tables

_DIMS = re.compile(r"\(?\s*(\d{1,10})[,;x ]+(\d{1,10})[,;x ]+(\d{1,10})\s*\)?")
_NOT_MEASURED = re.compile(r"(?:\(!\) *)?(?:|n/?a|[-+]?nan|[-+]?inf|no data|null|none|-[\d.,]*)", re.IGNORECASE)
_BASE_UNITS = "Run ncu with --print-units base under LC_ALL=C."


class _Figure(NamedTuple):
    """A value, and the place value of its last printed digit."""

    value: Decimal
    step: Decimal

    def agrees_with(self, other: "_Figure") -> bool:
        return abs(self.value - other.value) <= max(self.step, other.step) / 2


class _Draft(NamedTuple):
    figures: dict[str, _Figure]
    grid: Dims | None
    block: Dims | None


def read_launches(output: bytes) -> list[Launch]:
    """The launches in the output of `ncu --csv`, in order. Raises NoSignatureError if there is no profile."""
    launches: list[tuple[Identity, _Draft]] = []
    places: dict[Identity, int] = {}
    for table in read_tables(output):
        drafts = _drafts(table)
        # One report printed as two pages repeats its launches; another run that got the same process ID does not.
        repeated = {identity for identity in drafts if identity.process and identity in places}
        if not all(_same_duration(drafts[identity], launches[places[identity]][1]) for identity in repeated):
            repeated = set()
        for identity, draft in drafts.items():
            if identity in repeated:
                launches[places[identity]] = (identity, _merged(launches[places[identity]][1], draft))
            else:
                places[identity] = len(launches)
                launches.append((identity, draft))
    return [
        Launch(identity.kernel, {name: float(figure.value) for name, figure in figures.items()}, grid, block)
        for identity, (figures, grid, block) in launches
    ]


def _drafts(table: Table) -> dict[Identity, _Draft]:
    marks = _decimal_marks(table)
    drafts = {}
    for identity, entry in table.entries.items():
        figures: dict[str, _Figure] = {}
        for cell in entry.cells:
            if (figure := _figure(cell, marks)) is None:
                continue
            earlier = figures.get(cell.metric.field, figure)
            if cell.metric is TIME and not earlier.agrees_with(figure):
                raise NoSignatureError(
                    f"Line {cell.line} of ncu's CSV gives launch {identity.id} a second, different duration "
                    f"({figure.value:,f} ns after {earlier.value:,f} ns). Keep each run's rows under its own header."
                )
            figures[cell.metric.field] = _finer(earlier, figure)
        drafts[identity] = _Draft(figures, _dims(entry.grid), _dims(entry.block))
    return drafts


def _decimal_marks(table: Table) -> set[str]:
    """Infer the decimal marks from the table's numbers. There is exactly one, unless it is very short or was edited."""
    cells = [cell for entry in table.entries.values() for cell in entry.cells]
    if proved := {mark for text in {cell.text for cell in cells} if (mark := decimal_mark(text))}:
        return proved
    # A count has no fraction, so a mark inside it groups thousands.
    grouping = {doubtful_mark(cell.text) for cell in cells if cell.metric.is_whole_in(cell.unit)}
    return {"," if mark == "." else "." for mark in grouping if mark} or table.other_marks


def _figure(cell: Cell, marks: set[str]) -> _Figure | None:
    """Convert a cell to its field's unit. An unreadable counter gives None, and an unreadable duration is an error."""
    if _NOT_MEASURED.fullmatch(cell.text):
        return None
    values, scale = readings(cell.text, marks), cell.metric.units.get(cell.unit)
    if not values or scale is None:
        if cell.metric is not TIME:
            return None
        fault = "is not a number" if not values else "has an unknown unit" if cell.unit else "has no unit"
        raise NoSignatureError(f"Line {cell.line} of ncu's CSV: the duration {_shown(cell)} {fault}. {_BASE_UNITS}")
    if len(values) > 1 or (cell.metric.is_whole_in(cell.unit) and doubtful_mark(cell.text) in marks):
        raise NoSignatureError(
            f"Line {cell.line} of ncu's CSV: the mark in {_shown(cell)} could be a decimal mark or group thousands. "
            + _BASE_UNITS
        )
    if cell.metric is TIME and values[0] == 0:
        return None
    # In a scaled unit ncu rounds to two decimals, and leaves out the decimals of an exact value.
    exponent = int(values[0].as_tuple().exponent) or (0 if scale == 1 else -2)
    return _Figure(values[0] * scale, Decimal(scale).scaleb(exponent))


def _shown(cell: Cell) -> str:
    return repr(f"{cell.text[:40]} {cell.unit[:20]}".strip())


def _dims(text: str) -> Dims | None:
    match = _DIMS.fullmatch(text)
    return (int(match[1]), int(match[2]), int(match[3])) if match else None


def _finer(first: _Figure, second: _Figure) -> _Figure:
    return second if second.step < first.step else first


def _same_duration(first: _Draft, second: _Draft) -> bool:
    one, other = first.figures.get(TIME.field), second.figures.get(TIME.field)
    return one is None or other is None or one.agrees_with(other)


def _merged(first: _Draft, second: _Draft) -> _Draft:
    figures = {name: _finer(first.figures.get(name, figure), figure) for name, figure in second.figures.items()}
    return _Draft(first.figures | figures, first.grid or second.grid, first.block or second.block)
