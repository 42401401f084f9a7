"""Describe where a tensor is wrong, in a sentence and in a small map."""

from collections.abc import Sequence

import torch

_MAP_ROWS, _MAP_COLUMNS = 8, 48
# A factor explains an error if it leaves unexplained less than these shares of the tensor and of the error.
_OF_THE_TENSOR, _OF_THE_ERROR = 0.02, 0.3


def _as_matrix(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1, tensor.shape[-1] if tensor.dim() else 1)


def error_map(wrong: torch.Tensor) -> str:
    """The last axis runs across, and all others down. `#` is a region that is mostly wrong, and `+` partly so."""
    matrix = _as_matrix(wrong)
    if matrix.numel() < 2:
        return ""
    lines = []
    for band in matrix.tensor_split(min(_MAP_ROWS, len(matrix))):
        cells = band.sum(0).tensor_split(min(_MAP_COLUMNS, matrix.shape[1]))
        shares = (float(cell.sum()) / (len(cell) * len(band)) for cell in cells)
        lines.append("".join("#" if share > 0.5 else "+" if share else "." for share in shares))
    return "\n".join(lines)


def pattern(got: torch.Tensor, wanted: torch.Tensor, wrong: torch.Tensor, boundaries: Sequence[list[int]]) -> str:
    """`wrong` marks the elements that are over their limit. `boundaries` may hold the starts of packed sequences."""
    if not wrong.any():
        return "The error is spread over the whole tensor."
    places = [text for axis in range(wrong.dim()) if (text := _along(wrong, axis, boundaries))]
    values = got[wrong].double()
    if not values.isfinite().any():
        kind = "NaN" if values.isnan().all() else "not finite"
    elif not values.any():
        kind = "zero"
    elif factor := _factor(values, wanted[wrong].double()):
        kind = f"off by a factor of {factor:.3g}"
        if not places and _factor(got.double(), wanted.double()):
            return f"Every element is {kind}."
    else:
        kind = "wrong"
    count = f"{int(wrong.sum()):,} of {wrong.numel():,} elements are {kind}"
    return f"{count}, only in {' and '.join(places)}." if places else f"{count}."


def _factor(got: torch.Tensor, wanted: torch.Tensor) -> float | None:
    factor = (got * wanted).sum() / wanted.square().sum()
    most = min(_OF_THE_TENSOR * got.norm(), _OF_THE_ERROR * (got - wanted).norm())
    return float(factor) if got.numel() > 1 and (got - factor * wanted).norm() < most else None


def _along(wrong: torch.Tensor, axis: int, boundaries: Sequence[list[int]]) -> str | None:
    """Words for the indices along this axis at which there are errors, if those form a pattern."""
    size = wrong.shape[axis]
    indices = wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero().flatten().tolist()
    first, last, count = indices[0], indices[-1], len(indices)
    if count >= 0.9 * size and (first, last) == (0, size - 1):
        return None
    for starts in (each for each in boundaries if len(each) > 2 and each[-1] == size):
        if count > 1 and set(indices) <= set(starts):
            return "the first token of each sequence"
        if count > 1 and set(indices) <= {start - 1 for start in starts}:
            return "the last token of each sequence"
    one, many = {(2, 0): ("row", "rows"), (2, 1): ("column", "columns")}.get((wrong.dim(), axis), ("index", "indices"))
    suffix = f" of axis {axis}" if wrong.dim() > 2 else ""
    if count < 0.9 * (last - first + 1):
        return None
    if count == 1:
        return f"{one} {first:,}{suffix}"
    if last == size - 1:
        return f"the last {size - first:,} {many}{suffix} (from {first:,} on)"
    return f"the first {last + 1:,} {many}{suffix}" if first == 0 else f"{many} {first:,} to {last:,}{suffix}"
