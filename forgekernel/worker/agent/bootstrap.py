"""Start the agent on an ssh host, first installing this version of the worker if it is not there.

It is sent as text, so it imports nothing of forge's, and an old Python must get far enough to say that it is old.
"""

import json
import os
import sys
from pathlib import Path


def say(**facts: object) -> None:
    # On a line of its own, after whatever the login scripts printed.
    print("\nforge:" + json.dumps(facts), flush=True)


def install(folder: Path) -> None:
    import base64
    import shutil
    import tempfile

    say(wants="worker")
    sources = json.loads(sys.stdin.buffer.readline())
    folder.parent.mkdir(exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        for name, content in sources.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(base64.b64decode(content))
        partial.rename(folder)
    except OSError:
        shutil.rmtree(partial)
        if not folder.is_dir():  # or else another client was quicker
            raise


def main() -> None:
    hello = json.loads(sys.stdin.buffer.readline())
    if list(sys.version_info) < hello["oldest_python"]:
        say(old=sys.version.split()[0])
        return
    root = Path.home() / Path(hello["workdir"]).expanduser()
    worker = root / "workers" / hello["worker"]
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not worker.is_dir():
            install(worker)
        os.utime(worker)
    except OSError as error:
        say(error=[error.errno, error.strerror, str(root)])
        return
    say(ready=True)
    import runpy

    sys.argv = [str(worker / "boot.py"), "agent.serve", str(root)]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
