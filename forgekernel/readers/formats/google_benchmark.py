"""Read Google Benchmark's JSON, CSV and console table. The reading is real time, or its median over repetitions."""

import re
from collections.abc import Iterator

from forgekernel.readers.formats.common import Record, cut_off, in_unit, numbered_lines, sections
from forgekernel.readers.lines import lines_from
from forgekernel.readers.quantities import Quantity
from forgekernel.readers.timing import Subject, Tier, Timing
from forgekernel.readers.vocabulary import Statistic

_HEADER = re.compile(rb"Benchmark +Time +CPU +Iterations")
_ROW = re.compile(r"(\S.*?) +(\S+ [mun]?s) +\S+ [mun]?s +\d+(?: .*)?")
_FAILED = re.compile(r"(\S.*?) +(?:ERROR OCCURRED|SKIPPED): (.*)")
_PART_OF_A_ROW = re.compile(r"\S+ {2,}[\d.]+(?: [mun]?s?(?: +[\d.]*(?: [mun]?s?)?)?)? *")
_AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS|min|max)")
_RUN_OPTIONS = re.compile(r"/(?:(?:iterations|repeats|min_time|min_warmup_time):[\d.]+|(?:real|manual|process)_time)")
_STATISTICS = {"median": Statistic.MEDIAN, "mean": Statistic.MEAN}


def read_record(record: Record, line: int) -> list[Timing] | None:
    if not ("real_time" in record and "cpu_time" in record and "name" in record):
        return None
    failed = any(str(record.get(key)).lower() == "true" for key in ("error_occurred", "skipped"))
    failure = str(record.get("error_message") or record.get("skip_message")) if failed else None
    quantity = in_unit(record["real_time"], record.get("time_unit"))
    name = str(record["name"])
    aggregate = None if record.get("run_type") == "iteration" else _AGGREGATE.fullmatch(name)
    is_custom = record.get("run_type") == "aggregate" and not aggregate
    return [] if is_custom else list(_timing(name, aggregate, quantity, failure, Tier.JSON, line))


def read_console(data: bytes) -> Iterator[Timing]:
    for start, line in sections(data, _HEADER):
        # Repetitions always print a stddev row. Without one, the _max in BM_reduce_max is part of the name.
        repeated = {text.partition("_stddev ")[0] for _, text in lines_from(data, start) if "_stddev " in text}
        for number, text in numbered_lines(data, start, line):
            if len(text) > 1000:
                continue
            if row := _ROW.fullmatch(text.rstrip()):
                named = _AGGREGATE.fullmatch(row[1])
                aggregate = named if named and named[1] in repeated else None
                yield from _timing(row[1], aggregate, in_unit(row[2], None), None, Tier.REPORT, number)
            elif failed := _FAILED.fullmatch(text):
                yield from _timing(failed[1], None, None, failed[2], Tier.REPORT, number)
            elif _PART_OF_A_ROW.fullmatch(text):
                raise cut_off("Google Benchmark", number)
        return


def _timing(
    name: str, aggregate: re.Match[str] | None, quantity: Quantity | None, failure: str | None, tier: Tier, line: int
) -> Iterator[Timing]:
    statistic = Statistic.TIME
    run = name
    if aggregate:
        if aggregate[2] not in _STATISTICS:
            return
        run, statistic = aggregate[1], _STATISTICS[aggregate[2]]
    function, *arguments = _RUN_OPTIONS.sub("", run).split("/")
    subject = Subject(path=(function, *arguments), failure=failure and f"Google Benchmark reports {failure}")
    yield Timing(subject, quantity, statistic, tier, line, f"Google Benchmark's real time of {name}")
