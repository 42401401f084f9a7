"""Check a file against this machine, and add its entries to Triton's and torch's cache folders."""

import contextlib
import getpass
import os
import re
import tempfile
from pathlib import Path

from .. import atomic_write
from ..protocol.caches import CacheContents, CacheLabel, Loaded
from . import Refusal, machine
from .archive import PARTS, Archive, is_group

Folders = dict[str, Path]


class Unwritable(Refusal):
    """The cache folder cannot be written. Nothing is wrong with the file."""


def folders(into: str | Path | None) -> Folders:
    """Under `into`, or else where Triton and torch look."""
    if into is not None:
        return {part: Path(into).expanduser().resolve() / part for part in PARTS}
    home = Path(os.environ.get("TRITON_HOME") or os.path.expanduser("~"))  # noqa: PTH111  (it never raises)
    triton = os.environ.get("TRITON_CACHE_DIR") or home / ".triton" / "cache"
    inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or Path(tempfile.gettempdir(), f"torchinductor_{_user()}")
    return {"triton": Path(triton).resolve(), "inductor": Path(inductor).resolve()}


def _user() -> str:
    try:
        return re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"


def variables(where: Folders) -> dict[str, str]:
    """The environment of a process that is to use these folders. Unless told, Triton forgets what it autotunes."""
    return {
        "TRITON_CACHE_DIR": str(where["triton"]),
        "TORCHINDUCTOR_CACHE_DIR": str(where["inductor"]),
        "TRITON_CACHE_AUTOTUNING": "1",
    }


def load(file: Path, where: Folders, *, device: str | None = None, write: bool = True, once: bool = False) -> Loaded:
    """Check the whole file, then unpack it. With `once`, skip a file that these folders have already loaded."""
    with contextlib.closing(Archive(file)) as archive:
        notes = _require_match(file, archive.label, device)
        targets = {name: where[name.partition("/")[0]] / name.partition("/")[2] for name in archive.checksums}
        # The folders are in the receipt because Triton's entries stop working when their folder is moved.
        receipt, text = where["triton"] / ".forge-loaded", f"{archive.identity} {variables(where)}".encode()
        try:
            if not (once and _holds(receipt, text) and all(target.exists() for target in targets.values())):
                archive.verify()
                _require_no_links(targets, where)
                # A kernel is visible to Triton from the moment its group is, so the groups come last.
                for name in sorted(targets, key=is_group) if write else ():
                    _write(targets[name], archive.read(name, targets[name].parent))
                if write:
                    _write(receipt, text)
        except OSError as error:
            raise Unwritable(
                f"Cannot write the cache at {error.filename}: {error.strerror}. Choose another folder, with --into "
                "or with TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR."
            ) from None
        contents = CacheContents(
            files=len(targets),
            triton_kernels=sum(map(is_group, targets)),
            autotune_results=sum(name.endswith((".autotune.json", ".best_config")) for name in targets),
            torch_graphs=sum(name.startswith("inductor/fxgraph/") for name in targets),
        )
        return Loaded(archive.label, contents, variables(where), notes)


def _require_match(file: Path, made: CacheLabel, device: str | None) -> list[str]:
    here = machine.label(machine.describe(list(made.packages)), made.device)
    differences = machine.differences(made, here)
    if device not in (None, made.device):
        differences = [f"device is {made.device} there and {device} here"]
    if differences:
        raise Refusal(
            f"{file.name} was made for another machine: {'; '.join(differences)}. Make one here with `forge warmup`."
        )
    if made.hardware == here.hardware:
        return []
    return [
        f"It was autotuned on {made.hardware}, and this is {here.hardware}: other settings may be faster here, "
        "and torch.compile compiles anew for each model of GPU."
    ]


def _require_no_links(targets: dict[str, Path], where: Folders) -> None:
    for part, parent in {(name.partition("/")[0], target.parent) for name, target in targets.items()}:
        if not Path(os.path.realpath(parent)).is_relative_to(os.path.realpath(where[part])):
            raise Refusal(f"A link makes {parent} lead outside the cache. Remove the link, or choose another folder.")


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.read_bytes() == data


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    atomic_write.write(file, data)
