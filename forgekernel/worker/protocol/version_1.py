"""Translate the JSON of version 1 of a gate, which had one `candidate` where version 2 has a list of `sides`.

A job that was queued before an upgrade can then still run, and one that was sent before it can be collected.
"""

from typing import Any

from . import codec
from .gate import GateRequest
from .requests import MeasureRequest, Request

# No message class describes version 1.
_Untyped = dict[str, Any]

_THRESHOLDS = ("min_speedup", "min_pipelined_speedup", "sampling", "sustained_sampling")
_OF_THE_CANDIDATE = ("checks", "readings", "comparisons", "finding", "failed_on")
_TASKS_WITHOUT_DEVICE = ("locate", "install", "cache_machine", "cache_load")


def upgrade_request(data: object) -> object:
    if not isinstance(data, dict) or data.get("protocol") != 1 or "targets" not in data:
        return data
    # A watch named its candidate only on each save.
    sides = [_side("candidate", data["candidate"], "candidate")] if "candidate" in data else []
    targets = {}
    for workload, target in data["targets"].items():
        if (side := _side(target["name"], target["implementation"], "target")) not in sides:
            sides.append(side)
        targets[workload] = {"side": sides.index(side), "frozen": target["frozen"]}
    thresholds = {key: data[key] for key in _THRESHOLDS} if targets else None
    return data | {"sides": sides, "targets": targets, "thresholds": thresholds}


def _side(name: str, implementation: _Untyped, role: str) -> _Untyped:
    return {
        "name": name,
        "role": role,
        "implementation": implementation,
        "python": implementation.get("python"),
        "checkout": implementation if "depth" in implementation else None,
    }


def upgrade_result(data: object) -> object:
    if not isinstance(data, dict) or not isinstance(data.get("sides"), dict):
        return data
    others = dict(data["sides"])
    candidate = others.pop("candidate") | {key: data[key] for key in _OF_THE_CANDIDATE}
    return {"sides": [candidate, *others.values()], "foreign_processes": data["foreign_processes"]}


def with_earlier_keys(data: object) -> object:
    """`forge jobs collect` prints the result of a gate that Python started, and scripts may read version 1's keys."""
    if not isinstance(data, dict) or not isinstance(data.get("sides"), list):
        return data
    candidate = data["sides"][0]
    sides = {f"side {place}" if place else "candidate": each for place, each in enumerate(data["sides"])}
    return data | {key: candidate.get(key) for key in _OF_THE_CANDIDATE} | {"sides": sides}


def earlier_forms(request: Request[object]) -> list[object]:
    """Each way in which version 1 could have written this request. Its jobs are recognised by a digest of that."""
    data: _Untyped = codec.decode(dict[str, object], codec.encode(request))
    if request.task in _TASKS_WITHOUT_DEVICE:
        del data["device"]
    data.get("card", {}).pop("options", None)
    if isinstance(request, MeasureRequest):
        return [data, {"sustained_phase": None} | data]
    if isinstance(request, GateRequest):
        del data["schema_version"]
        data.pop("scenarios", None)
        sides = data.pop("sides")
        flat = [
            side["implementation"] | side.get("checkout", {}) | {key: side[key] for key in side.keys() & {"python"}}
            for side in sides
        ]
        data["targets"] = {
            workload: {
                "name": sides[each["side"]]["name"],
                "implementation": flat[each["side"]],
                "frozen": each.get("frozen"),
            }
            for workload, each in data["targets"].items()
        }
        data |= (data.pop("thresholds") or {}) | {"candidate": flat[0]}
    return [data]
