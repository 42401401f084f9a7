"""Call the methods of a `Protocol` class in another process. Their annotations define the messages."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast, get_type_hints

from . import codec

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    method: str
    arguments: dict[str, object]


@functools.cache
def _describe(interface: object, method: str) -> tuple[inspect.Signature, dict[str, object]]:
    function = getattr(interface, method)
    return inspect.signature(function), get_type_hints(function)


class _Proxy:
    def __init__(self, interface: object, send: Callable[[Call], object]) -> None:
        self._interface, self._send = interface, send

    def __getattr__(self, method: str) -> Callable[..., object]:
        signature, hints = _describe(self._interface, method)

        def call(*positional: object, **keywords: object) -> object:
            _, *arguments = signature.bind(self, *positional, **keywords).arguments.items()
            reply = self._send(Call(method, {name: codec.encode(value) for name, value in arguments}))
            return codec.decode_as(hints["return"], reply)

        return call


def proxy(interface: Callable[[], T], send: Callable[[Call], object]) -> T:
    """An object with the methods of `interface`. `send` delivers a call and returns the encoded reply."""
    return cast(T, _Proxy(interface, send))


def dispatch(interface: object, server: object, call: Call) -> object:
    """Decode the call's arguments, run the server's method, and return its value."""
    _, hints = _describe(interface, call.method)
    arguments = {name: codec.decode_as(hints[name], value) for name, value in call.arguments.items()}
    return getattr(server, call.method)(**arguments)
