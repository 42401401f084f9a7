"""Print the profiles of the candidate and the reference side by side in the terminal."""

from forgekernel.ncu import Kernel, readable_name, step
from forgekernel.report.terminal import console, number, print_notes, print_table, say
from forgekernel.results import Profile

_KERNELS_SHOWN = 8
_HEADERS = ["side", "kernel", "main stall", "launches", "µs", "%", "grid", "block", "regs", "smem KB", "spills"]
_HEADERS += ["conflicts", "occupancy %", "tensor %", "DRAM %", "DRAM MB"]


def print_profile(profile: Profile) -> None:
    out = console()
    for workload in profile.workloads:
        say(out, f"{profile.op}: {workload.name}", "bold")
        rows = []
        for side, signature in (
            (workload.reference or "baseline", workload.baseline),
            ("candidate", workload.candidate),
        ):
            if signature:
                rows += [_row(side, kernel) for kernel in signature.kernels[:_KERNELS_SHOWN]]
                launches = str(sum(kernel.launches for kernel in signature.kernels))
                total = [side, f"all {len(signature.kernels)} kernels ({signature.source})", "–", launches]
                total.append(_scaled(1e3, signature.total_time_ns))
                rows.append(total + ["–"] * (len(_HEADERS) - len(total)))
        if rows:
            print_table(out, _HEADERS, rows, labels=3)
        for sentence in workload.differences:
            say(out, sentence)
    print_notes(out, profile.notes)


def _scaled(divisor: float, *parts: float | None) -> str:
    if (whole := step.total(parts)) is None:
        return "–"
    return f"{whole:,.0f}" if divisor == 1 else f"{whole / divisor:,.1f}"


def _row(side: str, kernel: Kernel) -> list[str]:
    stalls = {name: getattr(kernel, name) for name in kernel.__struct_fields__ if name.startswith("stall_")}
    main = max((name for name in stalls if stalls[name]), key=lambda name: stalls[name], default="–")
    return [
        *(side, readable_name(kernel.name), main.removeprefix("stall_"), str(kernel.launches)),
        *(_scaled(1e3, kernel.time_ns), number(kernel.pct, 3)),
        *(_scaled(1, count) for count in (kernel.grid_size, kernel.block_size, kernel.regs_per_thread)),
        _scaled(1e3, kernel.smem_static_bytes, kernel.smem_dynamic_bytes),
        _scaled(1, kernel.spill_ld_sectors, kernel.spill_st_sectors),
        _scaled(1, kernel.bank_conflicts),
        *(number(share, 3) for share in (kernel.occupancy_pct, kernel.tensor_pct, kernel.dram_pct)),
        _scaled(1e6, kernel.dram_read_bytes, kernel.dram_write_bytes),
    ]
