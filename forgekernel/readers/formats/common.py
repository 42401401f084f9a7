"""Provide the helpers that the readers of benchmark reports share."""

import re
from collections.abc import Iterator, Mapping

from forgekernel.readers.lines import LineNumbers, line_start, lines_from
from forgekernel.readers.quantities import Quantity, quantity_of, unit_named
from forgekernel.readers.reading import UnreadableError
from forgekernel.readers.timing import with_unit

Record = Mapping[str, object]


def records_in(value: object) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def in_unit(value: object, unit: object) -> Quantity | None:
    """Parse a value in `unit`, as the report spells it. An unrecognised unit is treated as no unit."""
    return with_unit(quantity_of(value), unit_named(unit))


def sections(data: bytes, mark: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    """The offset and number of each line that has `mark`."""
    numbers, offset = LineNumbers(data), 0
    while found := mark.search(data, offset):
        start = max(line_start(data, found.start()), offset)
        yield start, numbers.at(start)
        offset = data.find(b"\n", found.start()) + 1 or len(data)


def numbered_lines(data: bytes, start: int, line: int) -> Iterator[tuple[int, str]]:
    return enumerate((text for _, text in lines_from(data, start)), line)


def cut_off(tool: str, line: int) -> UnreadableError:
    return UnreadableError(f"The {tool} report is cut off or malformed at line {line}. Let it finish and run it again.")
