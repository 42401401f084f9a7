"""Read hyperfine's JSON, CSV, Markdown and console report. Commands compete unless their parameters differ."""

import re
from collections.abc import Iterator
from dataclasses import replace

from forgekernel.readers.formats.common import Record, cut_off, in_unit, numbered_lines, sections
from forgekernel.readers.quantities import Quantity
from forgekernel.readers.timing import Subject, Tier, Timing
from forgekernel.readers.vocabulary import BACKEND_KEYS, Statistic

_FIRST = re.compile(rb"Benchmark #?1: ")
_COMMAND = re.compile(r"Benchmark #?\d+: (.*)")
_TIME = re.compile(r" +Time \((?:mean . .|abs .)\): +(\S+ \S+)")
_MEAN_COLUMN = re.compile(r"Mean \[(.+)\]")
_SIZE = re.compile(r"(?:(?<=[ =])\d+|(?<![\d.])\d{2,})(?![\d.]*\.\d|\w)")
_WHOLE_PROCESS = "hyperfine times the whole process, with its start-up."
_FAILED = "the command failed under hyperfine"


def read_record(record: Record, line: int) -> list[Timing] | None:
    if "Command" in record and "Relative" in record:
        column = next(filter(None, map(_MEAN_COLUMN.fullmatch, record)), None)
        quantity = column and in_unit(record[column[0]], column[1])
        return [_timing(str(record["Command"]), {}, quantity, Statistic.MEAN, Tier.JSON, line)] if column else None
    if not {"command", "mean", "stddev"} <= record.keys():
        return None
    given = record.get("parameters")
    parameters = {
        key.removeprefix("parameter_"): value for key, value in record.items() if key.startswith("parameter_")
    }
    statistic = Statistic.MEDIAN if "median" in record else Statistic.MEAN
    quantity = in_unit(record[statistic.name.lower()], "s")
    timing = _timing(
        str(record["command"]), given if isinstance(given, dict) else parameters, quantity, statistic, Tier.JSON, line
    )
    if isinstance(codes := record.get("exit_codes"), list) and any(str(code) != "0" for code in codes):
        timing.subject = replace(timing.subject, failure=_FAILED)
    return [timing]


def read_console(data: bytes) -> Iterator[Timing]:
    if b"  Time (" not in data:
        return
    for start, line in sections(data, _FIRST):
        timings: list[Timing] = []
        command, command_line = None, line
        for number, text in numbered_lines(data, start, line):
            if heading := _COMMAND.match(text):
                command, command_line = heading[1].strip(), number
            elif command is not None and (time := _TIME.match(text)):
                timings.append(_timing(command, {}, in_unit(time[1], None), Statistic.MEAN, Tier.REPORT, number))
                command = None
            elif timings and "Ignoring non-zero exit code" in text:
                timings[-1].subject = replace(timings[-1].subject, failure=_FAILED)
        if command is not None:
            raise cut_off("hyperfine", command_line)
        yield from timings
        return


def _timing(
    command: str, parameters: Record, quantity: Quantity | None, statistic: Statistic, tier: Tier, line: int
) -> Timing:
    fields = {key: str(value) for key, value in parameters.items() if key.lower() not in BACKEND_KEYS}
    # `bench.py --seq 512` beside `bench.py --seq 8192` is a sweep, though hyperfine ranks the two.
    if not fields and (sizes := _SIZE.findall(command[:1000])):
        fields["size"] = ",".join(sizes)
    place = f"hyperfine's {statistic.name.lower()}"
    return Timing(
        Subject(backend=command, fields=fields), quantity, statistic, tier, line, place, notes=[_WHOLE_PROCESS]
    )
