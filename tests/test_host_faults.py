"""What goes wrong in forge or on the host is never reported as the kernel's fault."""

import pytest
from support import forge, on_both_devices

from forgekernel.worker.hardware.allocator import obstacle

TINY = """
outputs = ["out"]
differentiable = ["gate", "up"]
trusted = "torch"
[workloads.tiny]
device = "cpu"
params = { rows = 8, width = 64, spread = 1.0 }
"""
# Every process imports op.py before any kernel, so a test can put a fault into the worker there.
WORKER = """
import sys
def module(name):
    return next(each for key, each in sys.modules.items() if key.endswith(name))
"""
NO_IPC = """
checker = module(".runtime.checker").Checker
create = checker.create_channel
def create_channel(self, folder, use_ipc):
    address = create(self, folder, use_ipc)
    open("channels", "a").write(f"{use_ipc} ")
    return type(address)(address.size_bytes, handle="00" * 64) if use_ipc else address
checker.create_channel = create_channel
"""


def check_with(fault, workspace, card, device="cpu"):
    (card / "card.toml").write_text(TINY.replace("cpu", device))
    (card / "op.py").write_text((card / "op.py").read_text() + WORKER + fault)
    return forge(workspace, "swiglu", "check", card / "candidates" / "example.py", gpu=device == "cuda")


def test_a_failure_of_forges_own_code_gives_no_verdict(workspace, card):
    done = check_with('module(".windows.call").perf_counter_ns = None', workspace, card)
    assert "forge's own code failed. It raised TypeError" in done.err and "windows/call.py" in done.err
    assert done.code == 4 and "FAILED" not in done.out


@on_both_devices
def test_a_handle_that_no_other_process_can_open_is_replaced_by_a_file(workspace, card, device):
    done = check_with(NO_IPC, workspace, card, device)
    assert done.code == 0, done.out + done.err
    assert (workspace / "channels").read_text() == "True False "


@pytest.mark.parametrize(
    ("name", "value", "refused"),
    [
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync", True),
        ("PYTORCH_ALLOC_CONF", "max_split_size_mb:64, backend: cudaMallocAsync", True),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", True),
        ("PYTORCH_NO_CUDA_MEMORY_CACHING", "0", False),
        ("PYTORCH_CUDA_ALLOC_CONF", "backend:native,expandable_segments:True", False),
    ],
)
def test_a_setting_that_replaces_the_caching_allocator_is_named(name, value, refused):
    assert (obstacle({name: value}) or "").startswith(name) == refused


@pytest.mark.gpu
def test_an_honest_kernel_gets_no_verdict_under_another_allocator(workspace, card):
    setting = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    done = forge(workspace, "swiglu", "check", card / "candidates" / "example.py", gpu=True, expect=4, **setting)
    assert "PYTORCH_CUDA_ALLOC_CONF selects backend:cudaMallocAsync" in done.err and not done.out
