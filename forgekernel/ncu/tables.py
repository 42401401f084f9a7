"""Find ncu's CSV tables among other output, and collect each launch's cells as text."""

import csv
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from forgekernel.ncu.metrics import Metric, metric_named
from forgekernel.ncu.numerals import decimal_mark
from forgekernel.ncu.output import Messages, lines_of
from forgekernel.ncu.records import NoSignatureError

_KERNEL = "Kernel Name"
_DETAILS = ("Metric Name", "Metric Value")
_DELIMITER = re.compile(r'Kernel Name"? *([,;\t])|([,;\t]) *"?Kernel Name')
_FIGURE = re.compile(r"\d[\d\W]*|n/a|nan")
_ROW_START = re.compile(r'"|[\d.]*[,;\t]')
_QUOTED_ROW = re.compile(r'"\d*"[,;\t]"')


class Cell(NamedTuple):
    metric: Metric
    unit: str
    text: str
    line: int


class Identity(NamedTuple):
    host: str
    process: str
    id: str
    kernel: str


@dataclass
class Entry:
    """What a table says of one launch."""

    grid: str
    block: str
    cells: list[Cell] = field(default_factory=list)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


class Table:
    """A details page (a row for each metric of a launch) or a raw page (a row for each launch)."""

    def __init__(self, header: list[str], delimiter: str, is_quoted: bool) -> None:
        self.entries: dict[Identity, Entry] = {}
        # Decimal marks inferred from figures that no signature uses.
        self.other_marks: set[str] = set()
        self.is_summary = "Invocations" in header
        self._header = header
        self._delimiter = delimiter
        self._is_quoted = is_quoted
        self._columns = {name: index for index, name in enumerate(header)}
        self._is_details = "Metric Name" in header
        needed = (_KERNEL, "Metric Unit", *_DETAILS) if self._is_details else filter(None, header)
        self._width = 1 + max(self._columns.get(name, 0) for name in needed)
        self._raw_metrics = [(index, metric_named(name)) for index, name in enumerate(header) if "__" in name]
        self._units = [""] * len(header)
        self._processes: set[str] = set()
        self._current: tuple[str, set[tuple[str, str]]] = ("", set())

    @classmethod
    def starting_at(cls, line: str) -> "Table | None":
        """The table whose header is this line, if it is one."""
        match = _DELIMITER.search(line) if _KERNEL in line else None
        if match is None:
            return None
        delimiter = match[1] or match[2]
        # The program may have left an unfinished line, or a launcher may label each one.
        header = _split(line[max(line.find(f'"ID"{delimiter}'), 0) :], delimiter)
        is_details = all(name in header for name in _DETAILS)
        is_raw = any("__" in name for name in header) or {"ID", "Process ID"} <= set(header)
        is_summary = {"Invocations", "Metric Name"} <= set(header)
        if _KERNEL not in header or not (is_details or is_raw or is_summary):
            return None
        return cls(header, delimiter, f'"{_KERNEL}"' in line)

    def take(self, line: str, number: int) -> None:
        """Add this line if it is one of the table's rows."""
        if ('"' if self._is_quoted else self._delimiter) not in line:
            return
        if self._header[0] == "ID" and not _ROW_START.match(line):
            start = _QUOTED_ROW.search(line)
            if start is None:
                return
            line = line[start.start() :]
        elif line.startswith(("{", "[")):
            return
        cells = _split(line, self._delimiter)
        # ncu quotes even an empty cell, so a quoted row that ends in a delimiter has an unfinished last cell too.
        is_open = line.count('"') % 2 == 1 or (line.startswith('"') and line.endswith(self._delimiter))
        if len(cells) < self._width + is_open:
            if self._is_cut_row(cells, is_open):
                raise NoSignatureError(f"Line {number} of ncu's CSV is cut off. Profile again and keep all its output.")
        elif not self._cell(cells, _KERNEL):
            if not self._is_details and not self.entries and not self._cell(cells, "ID") and any(cells):
                self._units = cells
        elif self._has_id(cells) if "ID" in self._columns else self._has_figure(cells):
            self._add(cells, number)

    def _cell(self, cells: list[str], column: str) -> str:
        index = self._columns.get(column, len(cells))
        return cells[index] if index < len(cells) else ""

    def _figures(self, cells: list[str]) -> list[tuple[Metric | None, str, str]]:
        """The metric, unit and text of each figure in a row."""
        if not self._is_details:
            return [(metric, self._units[index], cells[index]) for index, metric in self._raw_metrics]
        name, unit, text = (self._cell(cells, column) for column in ("Metric Name", "Metric Unit", "Metric Value"))
        return [(metric_named(name), unit, text)]

    def _has_id(self, cells: list[str]) -> bool:
        # A data frame saves a raw page's IDs as 0.0, because the units row has none.
        return self._cell(cells, "ID").removesuffix(".0").isdecimal()

    def _has_figure(self, cells: list[str]) -> bool:
        """Check for a known metric. Without an ID column, nothing else tells a row from the program's own CSV."""
        return any(metric and _FIGURE.fullmatch(text) for metric, _, text in self._figures(cells))

    def _is_cut_row(self, cells: list[str], is_open: bool) -> bool:
        """Tell a broken row from a line of the program's own CSV."""
        if "ID" in self._columns and not self._has_id(cells):
            return False
        if "ID" in self._columns and (is_open or not any(cells[1:])):
            return True
        if self._cell(cells, "Process ID") in self._processes:
            return True
        return bool(self.entries) and next(reversed(self.entries)).kernel == self._cell(cells, _KERNEL)

    def _add(self, cells: list[str], number: int) -> None:
        # An unquoted 1,234 spills into the next column.
        if any(cells[len(self._header) :]) or self._cell(cells, "Rule Name")[:1].isdecimal():
            raise NoSignatureError(
                f"Line {number} of ncu's CSV has more cells than its header, so its numbers cannot be placed. "
                "Keep the quotes that ncu prints, and send the program's own output elsewhere."
            )
        host, process = self._cell(cells, "Host Name"), self._cell(cells, "Process ID")
        identity = Identity(
            host, process, self._cell(cells, "ID") or self._made_up_id(cells), self._cell(cells, _KERNEL)
        )
        if process:
            self._processes.add(process)
        if identity not in self.entries:
            self.entries[identity] = Entry(self._cell(cells, "Grid Size"), self._cell(cells, "Block Size"))
        for metric, unit, text in self._figures(cells):
            if metric is not None:
                self.entries[identity].cells.append(Cell(metric, unit.lower(), text, number))
            elif unit and len(self.entries) == 1 and (mark := decimal_mark(text)):
                self.other_marks.add(mark)

    def _made_up_id(self, cells: list[str]) -> str:
        """Without an ID column, a launch ends where the kernel changes or a metric comes round again."""
        kernel, metric = (
            self._cell(cells, _KERNEL),
            (self._cell(cells, "Section Name"), self._cell(cells, "Metric Name")),
        )
        is_new = kernel != self._current[0] or metric in self._current[1]
        if is_new:
            self._current = (kernel, set())
        self._current[1].add(metric)
        return str(len(self.entries) - (not is_new))


def has_ncu_output(output: bytes) -> bool:
    """Whether ncu wrote any of `output`: a table, or only a message that says why there is none."""
    messages = Messages()
    return any(messages.take(line) or messages.seen or Table.starting_at(line) for _, line in lines_of(output))


def read_tables(output: bytes) -> list[Table]:
    """Every table in `output` that lists a launch. Raises NoSignatureError if there is none, or ncu failed."""
    messages = Messages()
    tables: list[Table] = []
    for number, line in lines_of(output):
        if messages.take(line):
            continue
        if table := Table.starting_at(line):
            tables.append(table)
        elif tables and not tables[-1].is_summary:
            tables[-1].take(line, number)
    messages.raise_errors()
    if filled := [table for table in tables if table.entries]:
        return filled
    if any(table.is_summary for table in tables):
        raise NoSignatureError("ncu printed a summary, which lists no launches. Run it without --print-summary.")
    if tables:
        raise NoSignatureError("ncu's CSV has a header but no kernels. Profile again and keep all its output.")
    raise NoSignatureError(messages.why_no_table())
