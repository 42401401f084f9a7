"""Choose the timing window that a comparison uses, and explain a reading that is host-bound."""

from msgspec.structs import replace

from forgekernel.archive.records import Figures
from forgekernel.worker.windows import HOST_BOUND

# The windows that exclude host time, in order of preference.
HOST_FREE = ("cupti_busy", "cuda_graph", "cupti_kernel_span")
_SYNONYMS = {"graph": "cuda_graph", "cudagraph": "cuda_graph", "busy": "cupti_busy", "pipelined": "plain_batch"}


def windows_of(figures: Figures) -> dict[str, float]:
    """Return the time of each measured window: first those that exclude host time, and `call` last."""
    found = {"cuda_graph": figures.ms_device_graph, "plain_batch": figures.ms_device_plain}
    if figures.ms_device is not None:
        basis = (figures.device_window_basis or "plain_batch").lower()
        found[_SYNONYMS.get(basis, basis)] = figures.ms_device
    found["call"] = figures.ms
    return {basis: time_ms for basis in (*HOST_FREE, *found) if (time_ms := found.get(basis)) is not None}


def with_host_ratio(figures: Figures) -> Figures:
    """Fill in the host-bound ratio of external figures that give its two times but not the ratio itself."""
    pipelined_ms = windows_of(figures).get("plain_batch")
    if figures.host_bound_ratio is None and figures.host_enqueue_ms is not None and pipelined_ms:
        return replace(figures, host_bound_ratio=figures.host_enqueue_ms / pipelined_ms)
    return figures


def is_host_bound(ratio: float | None) -> bool:
    return ratio is not None and ratio >= HOST_BOUND


def host_notes(figures: Figures) -> list[str]:
    ratio = figures.host_bound_ratio
    if ratio is None:
        lacking = (
            "the CPU's time to launch a step (host_enqueue_ms)"
            if figures.host_enqueue_ms is None
            else "the GPU's time per step in a batch of steps (ms_device_plain)"
        )
        return [
            "forge could not check whether this time is limited by the CPU's kernel launches rather than by the GPU. "
            f"For that check, also report {lacking}."
        ]
    if not is_host_bound(ratio):
        return []
    basis, time_ms = next(iter(windows_of(figures).items()))
    advice = (
        f"Gates use the {basis} time instead, {time_ms:.4g} ms, which excludes launch overhead."
        if basis in HOST_FREE
        else "A gate needs a time that excludes launch overhead: also report a CUDA-graph or CUPTI time."
    )
    return [
        f"This reading is host-bound (host / pipelined is {ratio:.2f}): the pipelined time measures how fast the CPU "
        f"launches kernels, not how fast the GPU runs them. {advice}"
    ]
