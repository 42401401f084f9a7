"""What can be held against an implementation, in the form that crosses process boundaries."""

from typing import Any, Literal

Json = dict[str, Any]
# "card" is the judge's own: the card's code failed, and would fail again.
Verdict = Literal["incorrect", "rejected", "error", "card"]


class Finding(Exception):
    """Ends an implementation's trial: wrong numbers, a broken rule of fair timing, or a crash."""

    def __init__(self, verdict: Verdict, *reasons: str, traceback: str = "", mismatches: list[Json] | None = None):
        # A kernel's message may hold half of a surrogate pair, which no record could store.
        self.traceback, *self.reasons = (
            text.encode(errors="backslashreplace").decode() for text in (traceback, *reasons)
        )
        super().__init__(" ".join(self.reasons))
        self.verdict = verdict
        self.mismatches = mismatches or []

    def to_json(self) -> Json:
        return {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "traceback": self.traceback,
            "mismatches": self.mismatches,
        }

    @staticmethod
    def from_json(data: Json) -> "Finding":
        return Finding(data["verdict"], *data["reasons"], traceback=data["traceback"], mismatches=data["mismatches"])


class Lost(Finding):
    """The process died or hung, so it could not say what went wrong."""


class Hung(Lost):
    """Another try would take as long."""


class JobFailure(Exception):
    """The card, the reference or the machine failed. The candidate is not to blame."""

    def __init__(self, message: str, *, retryable: bool = False, of_card: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.of_card = of_card


def job_failure(who: str, finding: Finding) -> JobFailure:
    what = "did not finish" if isinstance(finding, Hung) else "failed"
    message, of_card = f"{who} {what}. {finding}\n{finding.traceback}".strip(), finding.verdict == "card"
    return JobFailure(message, retryable=not (of_card or isinstance(finding, Hung)), of_card=of_card)


def it_raised(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0][:400].rstrip(".").encode(errors="backslashreplace").decode()
    return f"It raised {type(error).__name__}{': ' if message else ''}{message}."
