"""Write report.html as one file, with no script and no request.

The charts are SVG from templates. A plotting library needs about 60 ms and 34 kB for each, and fixes its colours and
its size.
"""

import functools
from typing import Any

import jinja2

from forgekernel import anchors
from forgekernel.history.records import Trends
from forgekernel.history.words import differences_of
from forgekernel.nightly.records import Night
from forgekernel.report import overview, terminal, text, wording
from forgekernel.report.page import environment, findings, roofline, signatures, speedups, steps, trend
from forgekernel.worker.windows import NAMES as WINDOWS

MARK = "<!doctype html>\n<!-- forge report -->"


def _printed(value: Any) -> Any:
    return text.visible(value) if type(value) is str else value


@functools.cache
def templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printed,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "number": terminal.number,
        "counted": text.counted,
        "tail": text.tail,
        "brief": functools.partial(text.one_line, most=120),
        "moment": wording.moment,
        "window": wording.window_of,
        "status_text": wording.status_text,
        "what": wording.what_of,
        "interval": wording.interval_of,
        "change": wording.change_text,
        "differences": differences_of,
        "size": steps.size_text,
    }
    made.tests |= {"host_bound": anchors.is_host_bound, "red": wording.is_red}
    made.globals |= {"SIMULATED": overview.SIMULATED, "CPU_TIMES": overview.CPU_TIMES, "WINDOWS": WINDOWS}
    return made


def render(night: Night | None, trends: Trends) -> str:
    """Without a night, the page shows where history stands."""
    view = overview.overview(night, trends)
    red = [each for each in night.gates if each.status == "red"] if night else []
    measured = steps.steps_of(night, view.latest)
    return (
        templates()
        .get_template("page.html")
        .render(
            night=night,
            trends=trends,
            view=view,
            accepted={each.key for each in trends.series if wording.is_accepted(each)},
            cases={answer.kind: findings.cases_of(answer.findings, trends) for answer in view.answers},
            failed=[each for each in red if each.traceback or each in view.unexplained],
            speedups=speedups.panels_of(night, view.latest),
            charts=trend.charts_of(trends),
            steps=measured,
            rooflines=roofline.rooflines(measured),
            comparisons=signatures.comparisons_of(night),
            machines=environment.machines_of(night, view.latest),
            notes=list(dict.fromkeys([*(night.notes if night else []), *trends.notes])),
        )
    )
