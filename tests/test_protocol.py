"""Messages survive JSON, and data of another form is refused."""

import subprocess
import sys
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Protocol

import pytest
from support import ROOT, gate_request

from forgekernel.worker.protocol import codec, rpc, tasks
from forgekernel.worker.protocol.gate import GateRequest, WatchRequest
from forgekernel.worker.stats.intervals import Interval


@dataclass(frozen=True)
class Note:
    schema_version: ClassVar[int] = 3
    kind: Literal["a", "b"]
    interval: Interval
    rows: list[tuple[str, float]]
    depth: int | None = None
    files: dict[str, bytes] = field(default_factory=dict)


NOTE = Note("a", Interval(1.0, 2.0, 3.0), [("k", 1.5)], 0, {"x.py": b"\xff\0"})


def test_a_message_comes_back_with_its_types():
    back = codec.loads(Note, codec.dumps(NOTE))
    assert back == NOTE
    assert (back.interval.high, back.depth) == (3.0, 0)


def test_empty_defaults_are_left_out_and_unknown_keys_ignored():
    data = codec.encode(Note("b", NOTE.interval, []))
    assert data == {"schema_version": 3, "kind": "b", "interval": [1.0, 2.0, 3.0], "rows": []}
    assert codec.decode(Note, data | {"newer": 1}).kind == "b"


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "c"},
        {"kind": None},
        {"schema_version": 4},
        {"interval": [1.0, 2.0]},
        {"rows": [["k", "1.5"]]},
        {"rows": [["k"]]},
        {"depth": True},
        {"depth": 1.5},
        {"files": []},
    ],
)
def test_data_of_another_form_is_refused(change):
    with pytest.raises(codec.DecodeError):
        codec.decode(Note, codec.encode(NOTE) | change)


@pytest.mark.parametrize("kind", [GateRequest, WatchRequest])
def test_a_request_is_decoded_by_its_task(kind):
    request = gate_request("k.py", kind)
    assert tasks.decode_request(codec.encode(request)) == request


class Calls(Protocol):
    def deepen(self, note: Note, by: int = 1) -> int | Note: ...


class Server:
    def deepen(self, note, by=1):
        return note if by == 0 else note.depth + by


def test_a_call_and_its_reply_cross_as_json():
    def send(call):
        reply = rpc.dispatch(Calls, Server(), codec.loads(rpc.Call, codec.dumps(call)))
        return codec.loads(object, codec.dumps(reply))

    calls = rpc.proxy(Calls, send)
    assert [calls.deepen(NOTE), calls.deepen(NOTE, by=5), calls.deepen(NOTE, 0)] == [1, 5, NOTE]


def test_the_coordinator_and_the_agent_need_only_the_standard_library():
    script = "import sys; sys.path.insert(0, sys.argv[1]); import worker.coordinator.main, worker.agent.serve"
    subprocess.run([sys.executable, "-I", "-S", "-B", "-c", script, ROOT / "forgekernel"], check=True)
