"""Define every message that crosses a process boundary, with the standard library alone.

A message is a frozen dataclass, which `codec` turns into JSON and back. A conversation is a `Protocol` class: one
process implements it, and the other calls it through `rpc`. The type checker therefore sees both ends of each.

A job may be collected after an upgrade, so the JSON keys of requests, results and job folders are a stored format.
"""
