"""Put a simulated series through the nightly's own decision, night after night."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from benchmarks.simulation.series import SimulatedSeries
from forgekernel.history.records import Point
from forgekernel.history.regression import decide


@dataclass
class Replay:
    points: list[Point] = field(default_factory=list)
    red_nights: list[int] = field(default_factory=list)


def replay(series: SimulatedSeries, nights: int, *, grid: int = 100, until_red: bool = False) -> Replay:
    """With `until_red`, it ends on the first red night of what is planted."""
    done = Replay()
    for night in range(nights):
        tonight = [series.measure(night)]
        while (decision := decide(done.points, [], tonight, grid)) == "suspect":
            tonight.append(series.measure(night, len(tonight)))
        if decision == "slower":
            tonight = [replace(each, red="slower") for each in tonight]
            done.red_nights.append(night)
        done.points += tonight
        if until_red and decision == "slower" and series.plant and night >= series.plant.night:
            break
    return done
