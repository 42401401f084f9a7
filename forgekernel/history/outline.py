"""Keep only as much of each point as the analysis and the reports need, so that years of history fit in memory."""

from typing import Any

from msgspec.structs import astuple, force_setattr

from forgekernel.history.records import Point, SeriesKey, Setting


class Outline:
    """Shrinks points in place as they are read, before anything else holds them.

    Equal keys and texts become one object. Only the newest point of a series keeps its job, reading and clocks.
    """

    def __init__(self) -> None:
        self._shared: dict[Any, Any] = {}
        self._newest: dict[SeriesKey, Point] = {}

    def __call__(self, point: Point) -> None:
        share = self._shared.setdefault
        fields = astuple(point.setting)
        force_setattr(point, "setting", Setting(*map(share, fields, fields)))
        force_setattr(point, "run", share(point.run, point.run))
        force_setattr(point, "created", share(point.created, point.created))
        newest = self._newest.setdefault(point.key, point)
        if newest is point:
            return
        force_setattr(point, "key", newest.key)
        older, self._newest[point.key] = (point, newest) if point.created < newest.created else (newest, point)
        for name in ("job", "reading", "clocks"):
            force_setattr(older, name, None)
