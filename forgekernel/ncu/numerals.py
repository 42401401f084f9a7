"""Parse numbers as ncu prints them in any locale: 1,234.56, 1.234,56, 1 234,56 or 1'234.56."""

import re
from collections.abc import Set
from decimal import Decimal

# U+FFFD is what a no-break space in a legacy encoding decodes to.
_BLANK_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u2009\u202f\ufffd](?=\d{3})")
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_FORMS = {
    mark: re.compile(
        rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})(?:[{mark}]\d+)?(?:[eE][-+]?\d\d?)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}
_LONGEST = 40


def _marks_that_fit(text: str) -> list[str]:
    return [mark for mark, form in _FORMS.items() if form.fullmatch(text)] if len(text) <= _LONGEST else []


def decimal_mark(text: str) -> str | None:
    """The decimal mark of the locale that printed `text`, if the text alone proves it."""
    marks = _marks_that_fit(_BLANK_GROUPING.sub("", text))
    return marks[0] if len(marks) == 1 else None


def doubtful_mark(text: str) -> str | None:
    """The mark in a number such as 1.234, which is a thousand times larger in one locale than in the other."""
    match = _EITHER.fullmatch(text)
    return match[1] if match else None


def readings(text: str, decimal_marks: Set[str]) -> list[Decimal]:
    """The values that `text` may have: none unless it is an unsigned number, two if the locale is in doubt."""
    text = _BLANK_GROUPING.sub("", text)
    marks = _marks_that_fit(text)
    if not doubtful_mark(text):
        marks = marks[:1]
    elif len(decimal_marks) == 1:
        marks = list(decimal_marks)
    return [Decimal(text.replace("," if mark == "." else ".", "").replace(",", ".")) for mark in marks]
