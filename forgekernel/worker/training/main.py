"""Hook into a training process, carry out the job's request after its first step, and go no further."""

import contextlib
import functools
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn, cast

from ..progress import report_progress
from ..protocol import codec
from ..protocol.findings import it_raised
from ..protocol.requests import Failure
from ..protocol.training import FOLDER_VARIABLE, REPORT, CaptureRequest, StepRequest
from ..supervisor.folder import REQUEST
from . import CannotStudy, capture
from . import step as swapping
from .calls import Call
from .sites import Site, intercepted
from .tape import Recorder, Step


class _Job:
    def __init__(self, folder: Path) -> None:
        self._folder, self._named, self._hooks = folder, dict[str, Site](), contextlib.ExitStack()
        data = json.loads((folder / REQUEST).read_bytes())
        self._request = cast(CaptureRequest | StepRequest, codec.decode_as(CaptureRequest | StepRequest, data))
        self.recorder = Recorder(self._began, self._ended, self._refuse)

    def _report(self, report: object) -> NoReturn:
        """Wait to be killed. After an exit, a handler of the script or a shell script around it would go on."""
        if report:
            codec.write(self._folder / REPORT, report)
        sys.stdout.flush()
        while True:
            signal.pause()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except CannotStudy as cause:
            self._refuse(str(cause))
        except Exception as error:
            cause_text = f"forge could not run the script's first step again. {it_raised(error)}"
            self._refuse(f"{cause_text}\n{traceback.format_exc(limit=-6)}")

    def _refuse(self, cause: str) -> NoReturn:
        self._report(Failure(cause, retryable=False))

    def _began(self) -> None:
        """A named site that the loop itself calls is recorded as one call, so that it can be intercepted later."""

        def record(site: Site, call: Call) -> object:
            return call.invoke(lambda *args, **kwargs: self.recorder.record(site.current, args, kwargs, site.original))

        with self._reporting():
            self._named = {path: Site.named(path) for path in self._request.sites}
            self._hooks.enter_context(intercepted(self._named.values(), record))

    def _ended(self, step: Step) -> None:
        self._hooks.close()
        progress = functools.partial(report_progress, self._folder)
        with self._reporting():
            step.find_modules()
            if isinstance(self._request, CaptureRequest):
                self._report(capture.run(self._request, step, list(self._named.values()), progress))
            self._report(swapping.run(self._request, step, self._named, progress))


def install() -> None:
    _Job(Path(os.environ[FOLDER_VARIABLE])).recorder.install()
