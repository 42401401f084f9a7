"""Word the sizes and setting changes that both findings and reports show."""

from collections.abc import Sequence

from forgekernel.history.records import Difference

_SETTINGS = {
    "source_hash": "kernel source",
    "card": "op.py",
    "library": "reference library",
    "candidate_library": "library",
    "triton": "Triton",
    "cuda": "CUDA",
    "python": "Python",
    "timing_method": "timing method",
    "gpu_uuid": "GPU",
}


def longer(size: float) -> str:
    return f"takes {abs(size):.1%} {'longer' if size > 0 else 'less time'}"


def differences_of(differences: Sequence[Difference]) -> list[tuple[str, str, str]]:
    """Return each difference as its display name, its old value and its new value."""

    def short(what: str, value: str | None) -> str:
        return "unknown" if value is None else value[:12] if what in ("commit", "source_hash") else value

    return [
        (_SETTINGS.get(each.what, each.what), short(each.what, each.before), short(each.what, each.after))
        for each in differences
    ]


def listed(differences: Sequence[Difference]) -> str:
    return "; ".join(f"{what} {before} → {after}" for what, before, after in differences_of(differences))


def what_changed(differences: Sequence[Difference]) -> str:
    return f"Changed then: {listed(differences)}." if differences else "Nothing that forge records changed then."
