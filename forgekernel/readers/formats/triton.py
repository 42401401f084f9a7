"""Read Triton's perf_report, printed or saved as CSV: sizes in the first columns, then one column per provider.

The same layout holds times, TFLOPS or GB/s, and only newer versions say which.
"""

import re
from collections.abc import Iterator

from forgekernel.readers.formats.common import cut_off, in_unit, sections
from forgekernel.readers.labels import label_of
from forgekernel.readers.lines import lines_from
from forgekernel.readers.quantities import quantity_of
from forgekernel.readers.tables import Header, Row, headers_in, rows_under, split_cells
from forgekernel.readers.timing import MAX_TIMINGS, Subject, Tier, Timing, too_many_timings
from forgekernel.readers.vocabulary import Statistic

_PRINTED = re.compile(rb":\n +[A-Za-z_][^\n]{0,1000}\n0 +\S")
_RATE = re.compile(r"(?i)flops|[gt]b/s|gbps|tok\w*/s|bandwidth|throughput|speedup|memory|\([kmg]i?b\)")
_STATED_UNIT = re.compile(r"\s*\([^()]*\)$")
_QUANTILE = re.compile(r"-(?:min|max)\b")
_LARGEST_BYTES = 2**20


def read_console(data: bytes) -> Iterator[Timing]:
    """Printed tables that state a unit of time."""
    return (timing for timing in _printed(data) if timing.quantity is None or timing.quantity.unit)


def read_unlabelled(data: bytes) -> list[Timing]:
    """Tables that state no unit. These are looked for only where the output has nothing else."""
    if len(data) > _LARGEST_BYTES:
        return []
    if printed := list(_printed(data)):
        return printed
    for line, (start, text) in zip(range(1, 200), lines_from(data, 0), strict=False):
        for header in headers_in(text):
            if header.delimiter in ",;\t|" and (timings := list(_table(data, start, line, header, ""))):
                return timings
    return []


def _printed(data: bytes) -> Iterator[Timing]:
    for start, line in sections(data, _PRINTED):
        lines = lines_from(data, start)
        title, (header_start, text), first = next(lines, (0, ""))[1], next(lines, (0, "")), next(lines, (0, ""))[1]
        names = split_cells(text, "  ")
        if len(names) != len(split_cells(first, "  ")) - 1 or any(map(_is_a_statistic, names)):
            continue
        yield from _table(data, header_start, line + 1, Header("  ", names), title.strip(" :"))


def _is_a_statistic(name: str) -> bool:
    """Whether a column is named for a statistic. That marks a script's own data frame, which `tables` reads."""
    label = label_of(name)
    return not label.subject and (label.statistic is not Statistic.UNSTATED or label.unit in ("ms", "us", "ns"))


def _table(data: bytes, start: int, line: int, header: Header, title: str) -> Iterator[Timing]:
    rows: list[tuple[int, Row]] = []
    for number, row in rows_under(data, start, line, header):
        if "..." in row.values():
            raise cut_off("Triton", number)
        rows.append((number, row))
        if len(rows) > MAX_TIMINGS:
            raise too_many_timings()
    names = [name for name in header.names if name]
    count = 1
    while count < len(names) - 1 and _is_size(names[count], [row[names[count]] for _, row in rows]):
        count += 1
    for number, row in rows:
        fields = {name: re.sub(r"\.0+$", "", str(row[name])) for name in names[:count]}
        for name in names[count:]:
            unit = label_of(stated[0]).unit if (stated := _STATED_UNIT.search(name)) else None
            if _QUANTILE.search(name) or _RATE.search(name) or (unit is None and _RATE.search(title)):
                continue
            provider = _STATED_UNIT.sub("", name) if unit else name
            # A column may be a phase or an option as well as a provider, so its name is not taken for a backend.
            subject = Subject(path=(provider,), case=(title,) if title else (), fields=fields)
            tier = Tier.REPORT if unit else Tier.NO_UNIT
            if quantity := in_unit(row[name], unit):
                yield Timing(subject, quantity, Statistic.TIME, tier, number, f"the column {name}")


def _is_size(name: str, cells: list[object]) -> bool:
    if label_of(name).backend or _STATED_UNIT.search(name):
        return False
    quantities = [quantity_of(cell) for cell in cells]
    return all(quantity is None or (quantity.value or 0.0).is_integer() for quantity in quantities)
