"""Answer a client's calls on standard input and output, one JSON line each."""

import contextlib
import json
import sys
from pathlib import Path

from .calls import Agent


def main(root: str) -> None:
    agent = Agent(Path(root))
    with contextlib.suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                return
            call = json.loads(line)
            try:
                answer = {"value": getattr(agent, call["name"])(**call["arguments"])}
            except OSError as error:
                answer = {"error": [error.errno, error.strerror or str(error), str(error.filename or root)]}
            print(json.dumps(answer), flush=True)
