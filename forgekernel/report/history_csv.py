"""Export history as CSV, with a row for each result. An unknown figure is an empty cell."""

import functools
import operator
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import astuple

from forgekernel.history.columns import OF_CLOCKS, OF_COMPARISON, OF_READING, changes_by_index
from forgekernel.history.records import SCHEMA_VERSION, Point, Series, SeriesKey, Setting, Trends
from forgekernel.report.text import cell
from forgekernel.worker.windows import NAMES as WINDOWS

MARK = "schema_version,op,source,candidate,"

_FIGURES = ("passed", "contended", *OF_COMPARISON)
COLUMNS = (
    "schema_version",
    *("listed_backend" if name == "backend" else name for name in SeriesKey.__struct_fields__),
    *Setting.__struct_fields__,
    *("run", "created", "job", "verdict", "red", "reason"),
    *_FIGURES,
    *(f"{window}_ms" for window in WINDOWS),
    *OF_READING,
    *OF_CLOCKS,
    *("change_cause", "change_shape", "change_size", "accepted"),
)
_figures = operator.attrgetter(*_FIGURES)
_rates, _clocks = operator.attrgetter(*OF_READING), operator.attrgetter(*OF_CLOCKS)
_UNREAD = (None,) * (len(WINDOWS) + len(OF_READING))


def _cell(value: str | int | None) -> str:
    """Text is always quoted, so that a spreadsheet that splits at semicolons finds no formula inside it."""
    return '"' + cell(value).replace('"', '""') + '"' if isinstance(value, str) else _numbers([value])


# Not for flags, because a cache takes True for 1.
_cached_cell = functools.lru_cache(maxsize=1 << 16)(_cell)


def _numbers(values: Sequence[float | None]) -> str:
    return msgspec.json.encode(values)[1:-1].replace(b"null", b"").decode()


class Export:
    """Cells are joined here because `csv` takes three times as long, which is seconds for a year."""

    def __init__(self) -> None:
        self._details: dict[str, bytes] = {}

    def add(self, point: Point) -> None:
        """Pack the cells that `Outline` is about to drop from a point. As text they would take twice the memory."""
        reading = point.reading
        self._details[point.id] = msgspec.msgpack.encode(
            (
                point.job,
                *((*map(reading.windows.get, WINDOWS), *_rates(reading)) if reading else _UNREAD),
                *(_clocks(point.clocks) if point.clocks else (None,) * len(OF_CLOCKS)),
            )
        )

    def parts(self, trends: Trends) -> Iterator[str]:
        """The header, and then the rows of each series."""
        yield ",".join(COLUMNS) + "\n"
        for series in trends.series:
            yield "".join(self._rows(series))

    def _rows(self, series: Series) -> Iterator[str]:
        key = ",".join(map(_cell, (SCHEMA_VERSION, *astuple(series.key))))
        changes = {index: f"{each.cause},{each.shape},{each.size}" for index, each in changes_by_index(series).items()}
        accepted = {each.run: _cell(each.reason) for each in series.acceptances}
        for index, point in enumerate(series.points):
            job, *details = msgspec.msgpack.decode(self._details[point.id])
            labels = (point.run, point.created, job, point.verdict, point.red, point.reason)
            texts = ",".join(map(_cached_cell, astuple(point.setting) + labels))
            figures = _numbers((*_figures(point), *details))
            yield f"{key},{texts},{figures},{changes.get(index, ',,')},{accepted.get(point.run, '')}\n"
