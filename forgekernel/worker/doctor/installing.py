"""Find out whether a wheel is published, and install packages. Nothing else in forge installs anything."""

import hashlib
import http.client
import importlib
import importlib.util
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..hardware.inventory import distribution_version
from ..progress import report_progress
from ..protocol.doctor import InstallOutcome, InstallRequest, InstallResult, LocateRequest, LocateResult
from .diagnosis import run_logged

_LOOKUP_LIMIT_S = 5.0


def locate(request: LocateRequest) -> LocateResult:
    with ThreadPoolExecutor() as pool:
        return LocateResult(dict(zip(request.urls, pool.map(_is_published, request.urls), strict=True)))


def _is_published(url: str) -> bool | None:
    """None if the server did not say."""
    try:
        with urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=_LOOKUP_LIMIT_S):
            return True
    except urllib.error.HTTPError as error:
        return False if error.code == http.HTTPStatus.NOT_FOUND else None
    except (OSError, http.client.HTTPException):
        return None


def install(request: InstallRequest, folder: Path) -> InstallResult:
    """Run each command under the limit. A failure does not stop the rest; a change to torch does."""
    before = _torch()
    constraints = folder / "constraints.txt"
    constraints.write_text(f"torch=={before[0]}\n" if before[0] else "")
    outcomes = []
    for step in request.steps:
        report_progress(folder, f"installing {step.name}")
        code, log = run_logged([*step.command, "--constraint", str(constraints)], request.limit_s)
        outcomes.append(InstallOutcome(code, log))
        if _torch() != before:
            return InstallResult(outcomes, torch_changed=True)
    return InstallResult(outcomes, torch_changed=False)


def _torch() -> tuple[str | None, str]:
    """Return torch's version, and a digest of the path, size and time of the files that a reinstall would replace."""
    importlib.invalidate_caches()
    spec = importlib.util.find_spec("torch")
    folder = Path(spec.origin).parent if spec and spec.origin else None
    files = sorted(file for pattern in ("*.py", "*.so", "lib/*") for file in folder.glob(pattern)) if folder else []
    marks = [(str(file), file.lstat().st_size, file.lstat().st_mtime_ns) for file in files]
    return distribution_version("torch"), hashlib.sha256(repr(marks).encode()).hexdigest()
