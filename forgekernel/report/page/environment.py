"""List the machines and the software that the newest results came from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forgekernel.history.records import Point
from forgekernel.nightly.records import Night
from forgekernel.report.wording import is_cpu

_SOFTWARE = {"driver": "driver", "cuda": "CUDA", "torch": "torch", "triton": "Triton", "python": "Python"}
_GPU_ONLY = ("GPU", "driver", "CUDA", "SM clock", "power", "throttled by", "other processes")


class Machine(NamedTuple):
    hardware: str
    host: str | None
    # None: not recorded.
    facts: dict[str, str | None]


def machines_of(night: Night | None, latest: Sequence[Point]) -> list[Machine]:
    groups: dict[tuple[object, ...], list[Point]] = {}
    for point in [point for gate in night.gates for point in gate.points] if night else latest:
        setting = point.setting
        software = (getattr(setting, name) for name in _SOFTWARE)
        groups.setdefault((point.key.hardware, setting.host, setting.gpu_uuid, *software), []).append(point)
    return sorted(map(_machine, groups.values()), key=lambda each: (each.hardware, each.host or ""))


def _listed(names: Iterable[str | None]) -> str | None:
    return "; ".join(sorted(set(filter(None, names)))) or None


def _span(values: Iterable[float | None], unit: str) -> str | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return f"{' to '.join(dict.fromkeys(f'{value:,.0f}' for value in (min(known), max(known))))} {unit}"


def _machine(points: Sequence[Point]) -> Machine:
    hardware, setting = points[0].key.hardware, points[0].setting
    clocks = [each.clocks for each in points if each.clocks]
    throttles = [each.throttle_reasons for each in clocks if each.throttle_reasons is not None]
    watched = [each.contended for each in points if each.contended is not None]
    libraries = [(each.key.op, each.setting.reference, each.setting.library) for each in points]
    libraries += [(each.key.op, each.key.candidate, each.setting.candidate_library) for each in points]
    facts: dict[str, str | None] = {
        "GPU": setting.gpu_uuid,
        "backend": _listed(each.setting.backend for each in points),
        **{label: getattr(setting, name) for name, label in _SOFTWARE.items()},
        "references": _listed(f"{op} {name}: {library}" for op, name, library in libraries if name and library),
        "SM clock": _span((each.sm_mhz for each in clocks), "MHz"),
        "power": _span((each.power_w for each in clocks), "W"),
        "throttled by": (_listed(name for each in throttles for name in each) or "nothing") if throttles else None,
        "other processes": None,
    }
    if watched:
        facts["other processes"] = (
            f"during {sum(watched):,} of {len(watched):,} results" if any(watched) else "none seen"
        )
    shown = {label: value for label, value in facts.items() if not (is_cpu(hardware) and label in _GPU_ONLY)}
    return Machine(hardware, setting.host, shown)
