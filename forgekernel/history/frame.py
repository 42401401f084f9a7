"""Convert history to a pandas DataFrame."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from forgekernel.history.columns import OF_CLOCKS, OF_COMPARISON, OF_READING, changes_by_index
from forgekernel.history.records import Point, Series, SeriesKey, Setting
from forgekernel.worker.windows import NAMES as WINDOWS

_OF_POINT = ("run", "job", "verdict", "passed", "red", "reason", "contended")


def frame_of(series: Sequence[Series]) -> pd.DataFrame:
    """Make one row for each point. `series` numbers the keys, and the change columns are set where a change begins."""
    points: list[Point] = [point for each in series for point in each.points]
    columns: dict[str, Any] = {
        "series": [number for number, each in enumerate(series) for _ in each.points],
        "created": pd.to_datetime([each.created for each in points], format="ISO8601", utc=True),
    }
    columns |= {name: [getattr(each.key, name) for each in points] for name in SeriesKey.__struct_fields__}
    # The setting's `backend` is where it ran.
    columns["listed_backend"] = columns["backend"]
    columns |= {name: [getattr(each.setting, name) for each in points] for name in Setting.__struct_fields__}
    columns |= {name: [getattr(each, name) for each in points] for name in _OF_POINT}
    figures = {name: [getattr(each, name) for each in points] for name in OF_COMPARISON}
    figures |= {f"{name}_ms": [each.reading and each.reading.windows.get(name) for each in points] for name in WINDOWS}
    figures |= {name: [getattr(each.reading, name, None) for each in points] for name in OF_READING}
    figures |= {name: [getattr(each.clocks, name, None) for each in points] for name in OF_CLOCKS}
    changes = {each.points[index].id: change for each in series for index, change in changes_by_index(each).items()}
    for name in ("cause", "shape"):
        columns[f"change_{name}"] = [getattr(changes.get(each.id), name, None) for each in points]
    figures["change_size"] = [getattr(changes.get(each.id), "size", None) for each in points]
    accepted = {(each.key, one.run): one.reason for each in series for one in each.acceptances}
    columns["accepted"] = [accepted.get((each.key, each.run)) for each in points]
    return pd.DataFrame(columns | {name: pd.Series(values, dtype=float) for name, values in figures.items()})
