"""Read the reports of known benchmark tools, with one module for each tool.

`read_record` takes a JSON object or a table's row, and returns None unless it is the tool's.
`read_console` takes the whole output, and yields nothing unless it holds the tool's report.
"""

from collections.abc import Mapping

from forgekernel.readers.formats import (
    flash_attention,
    flashinfer,
    google_benchmark,
    hyperfine,
    liger,
    nvbench,
    pytest_benchmark,
    torch_benchmark,
    triton,
)
from forgekernel.readers.timing import Timing, Timings

_RECORD_READERS = (
    nvbench.read_record,
    google_benchmark.read_record,
    hyperfine.read_record,
    pytest_benchmark.read_record,
    liger.read_record,
    flashinfer.read_record,
)
_CONSOLE_READERS = (
    nvbench.read_console,
    google_benchmark.read_console,
    hyperfine.read_console,
    pytest_benchmark.read_console,
    torch_benchmark.read_console,
    triton.read_console,
    flashinfer.read_console,
    flash_attention.read_console,
)


def read_record(record: Mapping[str, object], line: int) -> list[Timing] | None:
    for read in _RECORD_READERS:
        if (timings := read(record, line)) is not None:
            return timings
    return None


def read_console(data: bytes) -> list[Timing]:
    found = Timings()
    for read in _CONSOLE_READERS:
        found.add(read(data))
    return found.kept
