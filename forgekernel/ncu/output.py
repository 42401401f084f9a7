"""Split a profiled run's output into lines, and interpret ncu's own messages among them."""

import re
from collections.abc import Iterator

from forgekernel.ncu.records import NoSignatureError
from forgekernel.util.text import open_text

PERMISSION_ERROR = "ERR_NVGPUCTRPERM"
PERMISSION_REMEDY = (
    "Run as root, start the container with --cap-add=SYS_ADMIN, or have an administrator put "
    "'options nvidia NVreg_RestrictProfilingToAdminUsers=0' in a file under /etc/modprobe.d and reboot."
)

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\ufeff")
# A digit before the tag makes it a sanitizer's or Valgrind's ==1234==ERROR.
_MESSAGE = re.compile(r"(?<![=\d])==(PROF|WARNING|ERROR)== +(.*)")
_SIGNS = (b"Kernel Name", b"==PROF==", b"==WARNING==", b"==ERROR==")
_MOST_ERRORS = 5
_LONGEST_MESSAGE = 400


def lines_of(output: bytes) -> Iterator[tuple[int, str]]:
    """Numbered lines without colour or surrounding space; none if ncu clearly wrote no part of `output`."""
    with open_text(output) as text:
        if text.encoding == "utf-8" and not any(sign in output for sign in _SIGNS):
            return
        for number, line in enumerate(text, 1):
            if "\x1b" in line or "\ufeff" in line:
                line = _ESCAPES.sub("", line)
            yield number, line.strip(" \n")


class Messages:
    """What ncu said about the run."""

    def __init__(self) -> None:
        self.seen = False
        self._errors: list[str] = []
        self._denied = False
        self._no_kernels = False
        self._profiled = False

    def take(self, line: str) -> bool:
        """Note the message on this line. True if the line holds nothing else."""
        match = _MESSAGE.search(line) if "==" in line else None
        if match is None:
            return False
        self.seen = True
        level, text = match[1], match[2][:_LONGEST_MESSAGE].strip()
        self._denied |= PERMISSION_ERROR in text
        self._no_kernels |= "No kernels were profiled" in text
        self._profiled |= text.startswith(("Profiling ", "Report:"))
        if level == "ERROR" and text not in self._errors and len(self._errors) < _MOST_ERRORS:
            self._errors.append(text)
        return match.start() == 0 and '"Kernel Name"' not in line

    def raise_errors(self) -> None:
        """Refuse a run that ncu says went wrong: any table that it left may lack kernels."""
        if self._denied:
            raise NoSignatureError(
                f"ncu has no permission to read the GPU's counters ({PERMISSION_ERROR}). {PERMISSION_REMEDY}"
            )
        if self._errors:
            raise NoSignatureError("ncu failed: " + " ".join(self._errors))

    def why_no_table(self) -> str:
        if self._no_kernels:
            return (
                "No kernels were profiled, ncu says. Check that the program launches one, that ncu's filters "
                "(--kernel-name, --launch-skip, --profile-from-start) let it through, and that child processes "
                "are followed (--target-processes all)."
            )
        if self._profiled:
            return "ncu profiled kernels but printed no CSV table. Run it with --csv --page raw, and no --log-file."
        if self.seen:
            return "ncu started but printed no CSV table. Run it with --csv --page raw, and let the program finish."
        return "The output holds no ncu CSV table. Run the program under ncu --csv --page raw."
