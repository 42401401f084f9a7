"""Answer a client's calls on standard input and output, one JSON line each."""

import contextlib
import sys
from pathlib import Path

from ..protocol import codec, rpc
from ..protocol.agent import AgentCalls, AgentReply
from .calls import Agent


def main(root: str) -> None:
    agent = Agent(Path(root))
    with contextlib.suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                return
            try:
                reply = AgentReply(rpc.dispatch(AgentCalls, agent, codec.loads(rpc.Call, line)))
            except OSError as error:
                reply = AgentReply(error=(error.errno, error.strerror or str(error), str(error.filename or root)))
            print(codec.dumps(reply).decode(), flush=True)
