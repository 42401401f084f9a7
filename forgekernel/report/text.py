"""Escape users' names and logs, so that they stay plain text in every output format."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# What XML forbids, what a terminal obeys, and what reorders the text around it.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def visible(text: str) -> str:
    """Control characters are spelt out, so that two names that differ in one still differ. Colour codes are dropped."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, most: int) -> str:
    line = " ".join(visible(text).split())
    return line if len(line) <= most else f"{line[: most - 1]}…"


def tail(text: str, most: int) -> str:
    return text if len(text) <= most else f"[{len(text) - most:,} characters left out]\n{text[-most:]}"


def code_span(text: str, most: int, *, in_table: bool = False) -> str:
    """Only a code span stops GitHub's mentions, links and emoji as well as Markdown and HTML."""
    line = one_line(text, most) or "–"
    if in_table:
        # Parsers disagree on a backslash before an escaped pipe, so a space parts the two.
        line = line.replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " if "`" in line or line.endswith("\\") else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def cell(text: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    text = visible(text)
    return f"'{text}" if _FORMULA.match(text) else text


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
