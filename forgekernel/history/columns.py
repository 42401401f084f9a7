"""Define the columns that history's DataFrame and CSV export share."""

from forgekernel.history.records import Change, Series

OF_COMPARISON = ("min_speedup", "speedup", "speedup_low", "speedup_high", "candidate_ms", "reference_ms")
OF_READING = ("host_bound_ratio", "peak_memory_bytes", "tflops", "gbps", "mfu", "bandwidth_pct")
OF_CLOCKS = ("sm_mhz", "memory_mhz", "power_w")


def changes_by_index(series: Series) -> dict[int, Change]:
    """Keep one change for each row. If a night has several, prefer the kernel's."""
    return {each.index: each for each in sorted(series.changes, key=lambda each: each.cause == "kernel")}
