import fcntl
import shutil
import signal

import pytest
from support import ROOT


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the commands that the tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    import torch

    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


@pytest.fixture(autouse=True)
def turn_on_the_gpu(request, tmp_path_factory):
    """A gate gives no close verdict while other tests use the GPU, so a test that needs one waits for them."""
    with (tmp_path_factory.getbasetemp().parent / "gpu-tests.lock").open("w") as lock:
        if request.node.get_closest_marker("gpu"):
            fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture(autouse=True, scope="session")
def shared_gpu(tmp_path_factory):
    """Tests share a GPU on purpose, so they wait for no other's locks or processes. Nor do their wider fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORGE_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        patch.setenv("FORGE_FOREIGN_WAIT_S", "0")
        patch.setenv("FORGE_KEEP_WARM_S", "60")
        # Page faults are most of the time of the scenarios with a long axis.
        patch.setenv("THP_MEM_ALLOC_ENABLE", "1")
        # Beside other tests, a training script's threads would spend most of their time waiting for each other.
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def own_locks(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FORGE_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))


@pytest.fixture
def workspace(tmp_path):
    """With an operator `demo` that has no card."""
    (tmp_path / "operators" / "demo").mkdir(parents=True)
    return tmp_path


@pytest.fixture
def card(workspace):
    """The template, as the operator `swiglu` of the workspace."""
    return shutil.copytree(ROOT / "card_template", workspace / "operators" / "swiglu")
