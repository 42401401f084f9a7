"""Read the timing from whatever a bench script prints, or refuse and name the cause.

Each reader yields every time that it sees as a `Timing`. `rivals` alone decides which of them is the reading.
"""

from forgekernel.readers.output import read_output
from forgekernel.readers.quantities import UNITS
from forgekernel.readers.reading import AmbiguousError, ScriptReading, UnreadableError
from forgekernel.util.limits import MAX_OUTPUT_BYTES

__all__ = ["MAX_OUTPUT_BYTES", "UNITS", "AmbiguousError", "ScriptReading", "UnreadableError", "read_output"]
