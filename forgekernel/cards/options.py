"""Read what a card says about its options: the arguments that a kernel gets only if its signature names them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from forgekernel.cards.card_file import CardFile
from forgekernel.errors import UsageError
from forgekernel.util import config_files
from forgekernel.util.folders import list_folder
from forgekernel.worker.protocol.cards import CardOptions, Option, OptionReference, Workload

# These take the place of op.py and of the references in a workload that sets an option. A card that gains an option
# in them keeps its other baselines.
_OP_FILE = "options.py"
_REFERENCES = "references/options"


def find(file: CardFile, folder: Path) -> CardOptions | None:
    if not file.options:
        return None
    own = list_folder(folder / _REFERENCES, "[!._]*.py")
    return CardOptions(
        tables=file.options,
        op_file=str(folder / _OP_FILE if (folder / _OP_FILE).is_file() else folder / "op.py"),
        references=[OptionReference(str(folder / "references" / each.name), str(each)) for each in own],
    )


def files_of(options: CardOptions | None) -> list[Path]:
    return [Path(options.op_file), *(Path(each.options_file) for each in options.references)] if options else []


def validate(path: Path, tables: Mapping[str, Option], workloads: Iterable[Workload]) -> None:
    known = {*tables, *(key for workload in workloads for key in workload.params)}
    for name, table in tables.items():
        if not name.isidentifier():
            raise UsageError(f"{path}: `options.{name}` must be named as an argument of a Python function is.")
        for key in (key for keys in (table.needs, *table.scenarios) for key in keys if key not in known):
            hint = config_files.suggestion(key, sorted(known))
            raise UsageError(f"{path}: `options.{name}` names {key!r}, which no workload has. {hint}")
