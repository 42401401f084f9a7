"""Create a new operator from the card template, or from another project's problem."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from forgekernel.cards import card_file
from forgekernel.errors import UsageError
from forgekernel.workspace import BUNDLED, Workspace

TEMPLATE = BUNDLED.parent / "card_template"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
# `forge NAME` would be read as the command, so an operator of that name could never be reached.
COMMAND_NAMES = frozenset(
    {"list", "new", "doctor", "warmup", "nightly", "report", "jobs"}
    | {"baseline", "check", "gate", "compare", "watch", "profile", "history", "accept", "bisect"}
)
# Scripts make cards with the names of the other bundled ones, which came later. A workspace's own card hides those.
_RESERVED = frozenset({"attention", "cross_entropy", "gated_delta_rule", "linear_cross_entropy", "rms_norm", "rope"})


class NewOperator(msgspec.Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    op: str
    folder: str
    files: list[str]
    # To be run from the current folder.
    next_commands: list[str]
    # The problem that it was made from, and what its verdicts do not cover.
    source: str | None = None
    notes: list[str] = []


def new_operator(op: str, *, source: Path | str | None = None, workspace: Path | str | None = None) -> NewOperator:
    """Make operators/<op>/ from the template or from `source`. No file is overwritten, and a failure leaves none."""
    if not _NAME.fullmatch(op):
        raise UsageError(
            f"{op!r} cannot name an operator. Use up to 64 ASCII letters, digits, _ and -, with a letter first."
        )
    if op in COMMAND_NAMES:
        raise UsageError(f"{op!r} is a command of forge, so it cannot name an operator. Choose another name.")
    folder = Workspace.find(workspace).root / "operators" / op
    if taken := sorted(each.name for each in folder.glob("[!.]*") if each.name != "baselines"):
        raise UsageError(f"{folder} already holds {', '.join(taken)}. Choose another name, or move that folder.")
    if op in _RESERVED:
        raise UsageError(
            f"{op!r} is a bundled operator, which a new card would hide. Choose another name, or to change that "
            f"card, copy {BUNDLED / op} to {folder}."
        )
    if source is None:
        files = _copy_card(TEMPLATE, folder)
    else:
        with tempfile.TemporaryDirectory() as draft:
            _import_problem(Path(source), Path(draft))
            files = _copy_card(Path(draft), folder)
    example = shlex.quote(os.path.relpath(folder / "candidates" / "example.py"))
    commands = [f"forge {op} {verb} {example}" for verb in ("check", "watch", "gate")]
    return NewOperator(
        op=op,
        folder=str(folder),
        files=files,
        next_commands=commands,
        source=None if source is None else str(source),
        notes=card_file.read(folder / "card.toml").notes,
    )


def _import_problem(source: Path, draft: Path) -> None:
    """The importer runs the problem's code with torch, so it gets a process of its own."""
    file = source / "definition.json" if source.is_dir() else source
    if not file.is_file() or file.suffix.lower() not in (".py", ".json"):
        cause = f"{file} is no Python or JSON file" if file.exists() else f"There is no file {file}"
        raise UsageError(
            f"{cause}. Give --from a file in the folder `sites` of a capture, a KernelBench problem, or a "
            "definition of SOL-ExecBench or FlashInfer-Bench."
        )
    command = [sys.executable, "-B", "-P", "-m", "forgekernel.importers", str(file.resolve()), str(draft)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if not (draft / "card.toml").is_file():
        refusal = draft / "refusal.txt"
        ended = f"Running it ended the process with status {done.returncode}. {done.stderr[-500:]}".strip()
        raise UsageError(f"Cannot make a card from {file}. {refusal.read_text('utf-8') if refusal.exists() else ended}")
    card_file.read(draft / "card.toml")


def _copy_card(original: Path, folder: Path) -> list[str]:
    files = (*original.rglob("*.py"), *original.glob("data/*"))
    # card.toml comes last, because it is what makes the folder a card.
    names = [*sorted(file.relative_to(original) for file in files), Path("card.toml")]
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
                file.write((original / name).read_bytes())
    except OSError as error:
        for remove in reversed(undo):
            remove()
        raise UsageError(
            f"Cannot make {error.filename or folder}: {error.strerror}. Move what is in the way, or work in a "
            "writable folder."
        ) from None
    return [name.as_posix() for name in names]
