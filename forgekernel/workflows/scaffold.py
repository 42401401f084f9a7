"""Create a new operator from the card template."""

import os
import re
import shlex
from pathlib import Path

import msgspec

from forgekernel.errors import UsageError
from forgekernel.workspace import BUNDLED, Workspace

TEMPLATE = BUNDLED.parent / "card_template"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
# `forge NAME` would be read as the command, so an operator of that name could never be reached.
COMMAND_NAMES = frozenset(
    {"list", "new", "doctor", "warmup", "nightly", "report", "jobs"}
    | {"baseline", "check", "gate", "compare", "watch", "profile", "history", "accept", "bisect"}
)


class NewOperator(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    op: str
    folder: str
    files: list[str]
    # To be run from the current folder.
    next_commands: list[str]


def new_operator(op: str, *, workspace: Path | str | None = None) -> NewOperator:
    """Copy the template to operators/<op>/. No file is overwritten, and a copy that fails leaves none."""
    if not _NAME.fullmatch(op):
        raise UsageError(
            f"{op!r} cannot name an operator. Use up to 64 ASCII letters, digits, _ and -, with a letter first."
        )
    if op in COMMAND_NAMES:
        raise UsageError(f"{op!r} is a command of forge, so it cannot name an operator. Choose another name.")
    folder = Workspace.find(workspace).root / "operators" / op
    if taken := sorted(each.name for each in folder.glob("[!.]*") if each.name != "baselines"):
        raise UsageError(f"{folder} already holds {', '.join(taken)}. Choose another name, or move that folder.")
    if (BUNDLED / op / "card.toml").is_file():
        raise UsageError(
            f"{op!r} is a bundled operator, which a new card would hide. Choose another name, or to change that "
            f"card, copy {BUNDLED / op} to {folder}."
        )
    files = _copy_template(folder)
    example = shlex.quote(os.path.relpath(folder / "candidates" / "example.py"))
    commands = [f"forge {op} {verb} {example}" for verb in ("check", "watch", "gate")]
    return NewOperator(op=op, folder=str(folder), files=files, next_commands=commands)


def _copy_template(folder: Path) -> list[str]:
    # card.toml comes last, because it is what makes the folder a card.
    names = [*sorted(file.relative_to(TEMPLATE) for file in TEMPLATE.rglob("*.py")), Path("card.toml")]
    undo = []
    try:
        for name in names:
            target = folder / name
            for parent in reversed(target.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.append(parent.rmdir)
            # Content only: an installed template may be read-only.
            with target.open("xb") as file:
                undo.append(target.unlink)
                file.write((TEMPLATE / name).read_bytes())
    except OSError as error:
        for remove in reversed(undo):
            remove()
        raise UsageError(
            f"Cannot make {error.filename or folder}: {error.strerror}. Move what is in the way, or work in a "
            "writable folder."
        ) from None
    return [name.as_posix() for name in names]
