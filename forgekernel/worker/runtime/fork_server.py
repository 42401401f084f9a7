"""Import torch once, and fork the checker and the runners from there. This process never touches the GPU."""

import contextlib
import gc
import importlib
import os
import signal
import socket

from ..supervisor import processes

# What torch imports only in a first backward, which takes up to a second.
_LATE_IMPORTS = ("torch.fx.experimental.symbolic_shapes",)
# Not for the CPU, which takes no trace, and where a kernel may have to set TRITON_INTERPRET before Triton is imported.
_GPU_IMPORTS = ("torch._inductor.config", "triton", "triton.language", "triton.experimental.gluon.nvidia.hopper")


def main(socket_fd: str, device: str) -> None:
    import_torch(device)
    fork_on_request(socket.socket(fileno=int(socket_fd)))


def import_torch(device: str) -> None:
    # Imports make little garbage, and looking for it takes a quarter of their time.
    gc.disable()
    importlib.import_module(".serve", __package__)
    for name in _LATE_IMPORTS + (_GPU_IMPORTS if device == "cuda" else ()):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if device == "cuda":
        # Triton hashes its own files at the first launch. This name is not public.
        with contextlib.suppress(ImportError, AttributeError):
            importlib.import_module("triton.runtime.cache").triton_key()
    # A collection in a child would write to every object, and so copy every page.
    gc.freeze()
    gc.enable()


def fork_on_request(coordinator: socket.socket) -> None:
    """It returns only in a checker or a runner, when that has done its work."""
    from . import serve

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with coordinator:
        while True:
            role, descriptors, _, _ = socket.recv_fds(coordinator, 64, 4)
            if not role:
                processes.end_descendants()
                os._exit(0)
            if os.fork() == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
    requests, replies, log, reports = descriptors
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if child := os.fork():
        os.close(requests)
        os.close(replies)
        _report_on(child, reports)
    os.close(reports)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    serve.main(role.decode(), requests, replies)


def _report_on(child: int, reports: int) -> None:
    """Only a parent learns how a process ends. This one tells the coordinator its child's id, and then its status."""
    with contextlib.suppress(BrokenPipeError):
        os.write(reports, b"%d\n" % child)
        os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)
