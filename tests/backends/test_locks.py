import os
from pathlib import Path

import pytest

from forgekernel.worker.hardware import locks
from forgekernel.worker.protocol.findings import JobFailure


def give_up(stage):
    raise TimeoutError(stage)


def test_a_held_gpu_makes_the_next_job_wait_and_leaves_others_free():
    with locks.held("GPU-a", give_up), locks.held("GPU-b", give_up), locks.held(None, give_up):
        second = locks.held("GPU-a", give_up)
        with pytest.raises(TimeoutError, match="waiting for GPU-a"):
            second.__enter__()
    with locks.attempt("GPU-a") as taken:
        assert taken


def test_every_user_can_open_the_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGE_LOCK_DIR", str(tmp_path / "new"))
    before = os.umask(0o077)
    try:
        with locks.held("GPU-a", give_up):
            modes = [each.stat().st_mode & 0o7777 for each in (tmp_path / "new", tmp_path / "new" / "GPU-a.lock")]
    finally:
        os.umask(before)
    assert modes == [0o1777, 0o666]


def test_a_lock_that_cannot_be_opened_names_the_remedy(monkeypatch):
    monkeypatch.setenv("FORGE_LOCK_DIR", str(Path(__file__) / "below-a-file"))
    with pytest.raises(JobFailure, match="FORGE_LOCK_DIR"), locks.held("GPU-a", give_up):
        pass
