"""Read nvbench's JSON, CSV and Markdown. The reading is the cold GPU median, or the mean where there is none."""

import re
from collections.abc import Iterator
from dataclasses import replace

from forgekernel.readers.formats.common import Record, in_unit, records_in, sections
from forgekernel.readers.lines import lines_before, lines_from
from forgekernel.readers.quantities import Quantity, is_positive, to_ms
from forgekernel.readers.tables import Header, rows_under, split_cells
from forgekernel.readers.timing import Subject, Tier, Timing
from forgekernel.readers.vocabulary import BACKEND_KEYS, Statistic

_COLD = {"nv/cold/time/gpu/median": Statistic.MEDIAN, "nv/cold/time/gpu/mean": Statistic.MEAN}
_BATCH = "nv/batch/time/gpu/mean"
_TABLE = re.compile(rb"Samples +\| +CPU Time +\|")
_DEVICE = re.compile(r"### \[(\d+)\] (.+)")
_NOT_AXES = frozenset({"Benchmark", "Device", "Device Name", "Skipped"})


def read_record(record: Record, line: int) -> list[Timing] | None:
    if "GPU Time (sec)" in record and "Benchmark" in record:
        return [_csv_row(record, line)]
    if "devices" not in record or not any("states" in benchmark for benchmark in records_in(record.get("benchmarks"))):
        return None
    cards = {str(device.get("id")): str(device.get("name")) for device in records_in(record["devices"])}
    return [
        _state(benchmark, state, cards, line)
        for benchmark in records_in(record["benchmarks"])
        for state in records_in(benchmark.get("states"))
    ]


def read_console(data: bytes) -> Iterator[Timing]:
    name, device, card = "", "0", None
    for start, line in sections(data, _TABLE):
        for text in lines_before(data, start, 4):
            if text.startswith("## "):
                name = text[3:].strip()
            elif heading := _DEVICE.match(text):
                device, card = heading[1], heading[2].strip()
        header = Header("|", split_cells(next(lines_from(data, start), (0, ""))[1], "|"))
        for number, row in rows_under(data, start, line, header):
            subject = _subject(name, _axes(row), device, card)
            cold, batch = in_unit(row.get("GPU Time"), None), in_unit(row.get("Batch GPU"), None)
            yield _with_batch(Timing(subject, cold, Statistic.MEAN, Tier.REPORT, number, "nvbench's GPU Time"), batch)


def _state(benchmark: Record, state: Record, cards: dict[str, str], line: int) -> Timing:
    axes = {str(axis.get("name")): axis.get("value") for axis in records_in(state.get("axis_values"))}
    device = str(state.get("device"))
    subject = _subject(str(benchmark.get("name")), axes, device, cards.get(device))
    values = {
        str(summary.get("tag")): item.get("value")
        for summary in records_in(state.get("summaries"))
        for item in records_in(summary.get("data"))
        if item.get("name") == "value"
    }
    tag = next((tag for tag in _COLD if tag in values), "nv/cold/time/gpu/mean")
    if state.get("is_skipped"):
        subject = replace(subject, failure="nvbench skipped it")
    elif tag not in values:
        subject = replace(subject, failure="nvbench made no cold GPU measurement")
    timing = Timing(subject, in_unit(values.get(tag), "s"), _COLD[tag], Tier.JSON, line, f"nvbench's {tag}")
    return _with_batch(timing, in_unit(values.get(_BATCH), "s"))


def _csv_row(row: Record, line: int) -> Timing:
    subject = _subject(str(row["Benchmark"]), _axes(row), str(row.get("Device")), str(row.get("Device Name") or ""))
    if row.get("Skipped") == "Yes":
        subject = replace(subject, failure="nvbench skipped it")
    timing = Timing(subject, in_unit(row["GPU Time (sec)"], "s"), Statistic.MEAN, Tier.JSON, line, "nvbench's GPU Time")
    return _with_batch(timing, in_unit(row.get("Batch GPU (sec)"), "s"))


def _axes(row: Record) -> Record:
    """The columns before the first count of samples. A power of two is printed as 2^10 = 1024."""
    names = list(row)
    names = names[: names.index("Samples")] if "Samples" in names else []
    return {name: str(row[name]).rpartition(" = ")[2] for name in names if row[name] and name not in _NOT_AXES}


def _subject(name: str, axes: Record, device: str, card: str | None) -> Subject:
    backend = next((str(value) for axis, value in axes.items() if axis.lower() in BACKEND_KEYS), None)
    fields = {axis: str(value) for axis, value in axes.items() if axis.lower() not in BACKEND_KEYS}
    return Subject(path=(name,), backend=backend, fields={"Device": device, **fields}, hardware=card or None)


def _with_batch(timing: Timing, batch: Quantity | None) -> Timing:
    if batch and batch.unit and batch.value and is_positive(batch.value):
        timing.figures["ms_device_plain"] = to_ms(batch.value, batch.unit)
    return timing
