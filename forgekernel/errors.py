"""Define the errors that forge reports to its user. Each message names the cause and the remedy."""

# The exit status after Ctrl-C, as a shell gives it.
INTERRUPTED = 130


class ForgeError(Exception):
    """A failure that the command line prints without a traceback, leaving with `exit_code`."""

    exit_code = 1
    # The command's partial result, for its JSON output.
    so_far: object = None


class WrongReferenceError(ForgeError):
    """A reference disagrees with the oracle or breaks a rule of fair timing, so nothing was archived."""

    exit_code = 1

    def __init__(self, *arguments: object, reference: str | None = None) -> None:
        super().__init__(*arguments)
        self.reference = reference


class UsageError(ForgeError):
    """Wrong usage or configuration."""

    exit_code = 2


class RefusedError(ForgeError):
    """A baseline exists already, or the two things are not comparable."""

    exit_code = 3


class NoMeasurementError(ForgeError):
    """The job crashed, hung, was lost or printed no timing."""

    exit_code = 4


class JobFailed(NoMeasurementError):
    """`kind` is the backend's type of the failure, or None if the job ran and its result is of no use."""

    def __init__(self, message: str, *, retryable: bool = True, kind: str | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.kind = kind

    @property
    def ends_command(self) -> bool:
        """Whether to start no more jobs, because the user cancelled this one or its host is unreachable."""
        return self.kind in ("cancelled", "unreachable")
