"""Loading a cache file: what is written, and what is refused before anything is."""

import hashlib
import json
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, forge

import forgekernel
from forgekernel.submit import WorkerJob, open_backend
from forgekernel.worker.caches import archive, machine
from forgekernel.worker.protocol import codec
from forgekernel.worker.protocol.caches import CacheMachine, CacheMachineRequest
from forgekernel.workflows.warmup.commands import load_cache
from forgekernel.workspace import Workspace

SAMPLE = ROOT / "tests" / "formats" / "warmup-1.zip"
GROUP = "triton/KEY/__grp__add.json"
HERE = codec.encode(machine.label(machine.describe(["click"]), "cpu"))


def group_of(path):
    return json.dumps({"child_paths": {"add.cubin": path}}).encode()


def make(file, members=(), label=(), **manifest):
    members = {"triton/KEY/add.cubin": b"code", GROUP: group_of("add.cubin"), "inductor/ab/c.py": b""} | dict(members)
    checksums = {getattr(name, "filename", name): hashlib.sha256(data).hexdigest() for name, data in members.items()}
    whole = {"format": "forge-warmup", "schema_version": 1, "made_on": HERE | dict(label), "sha256": checksums}
    with zipfile.ZipFile(file, "w") as packed:
        for name, data in members.items():
            packed.writestr(name, data)
        packed.writestr("manifest.json", json.dumps(whole | manifest))
    return file


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def edited(file, change):
    file.write_bytes(change(make(file).read_bytes()))


def test_a_load_points_triton_at_the_new_folder(workspace):
    make(workspace / "c.zip")
    loaded = forge(workspace, "warmup", "--load", "c.zip", "--into", "a b", "--json", expect=0).json
    triton = workspace / "a b" / "triton"
    assert loaded["env"]["TRITON_CACHE_DIR"] == str(triton) and loaded["env"]["TRITON_CACHE_AUTOTUNING"] == "1"
    assert (workspace / "a b" / GROUP).read_bytes() == group_of(str(triton / "KEY" / "add.cubin"))
    assert (triton / "KEY" / "add.cubin").read_bytes() == b"code"


def test_a_dry_run_checks_and_writes_nothing(workspace):
    make(workspace / "c.zip")
    assert "is intact" in forge(workspace, "warmup", "--load", "c.zip", "--into", "to", "--dry-run", expect=0).out
    assert not (workspace / "to").exists()


BAD = {
    "parent": (lambda file: make(file, {"triton/../../out": b""}), "lead outside"),
    "absolute": (lambda file: make(file, {str(file.parent / "out"): b""}), "lead outside"),
    "link": (lambda file: make(file, {link("triton/out"): b".."}), "lead outside"),
    "group leads outside": (lambda file: make(file, {GROUP: group_of("../../add.cubin")}), "lead outside"),
    "group lacks a file": (lambda file: make(file, {GROUP: group_of("gone.cubin")}), "gone.cubin is missing"),
    "file and folder": (lambda file: make(file, {"triton/KEY": b""}), "both a file and a folder"),
    "cut short": (lambda file: edited(file, lambda data: data[:-40]), "damaged"),
    "changed bytes": (lambda file: edited(file, lambda data: data.replace(b"code", b"c0de")), "damaged"),
    "unlisted": (lambda file: make(file, sha256={}), "not those that its manifest lists"),
    "no manifest": (lambda file: zipfile.ZipFile(file, "w").close(), "it has no manifest"),
    "no label": (lambda file: make(file, made_on=[]), "damaged"),
    "later format": (lambda file: make(file, schema_version=2), "this forge reads forge-warmup 1"),
    "torch": (lambda file: make(file, label={"torch": "1.0"}), "torch is 1.0 there"),
    "python": (lambda file: make(file, label={"python": "3.1"}), "python is 3.1 there"),
    "library": (lambda file: make(file, label={"packages": {"click": "0.1"}}), "click is 0.1 there"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_before_anything_is_written(tmp_path, name):
    spoil, words = BAD[name]
    spoil(tmp_path / "c.zip")
    with pytest.raises(forgekernel.RefusedError, match=words):
        load_cache(tmp_path / "c.zip", into=tmp_path / "to", options=forgekernel.Options(workspace=tmp_path))
    assert {each.name for each in tmp_path.iterdir()} == {".forge", "c.zip"}


def test_a_link_in_the_folder_is_not_followed_and_a_file_is_no_folder(workspace):
    make(workspace / "c.zip")
    (workspace / "to" / "triton").mkdir(parents=True)
    (workspace / "to" / "triton" / "KEY").symlink_to(workspace / "operators" / "demo")
    assert "lead outside" in forge(workspace, "warmup", "--load", "c.zip", "--into", "to", expect=3).err
    assert not any((workspace / "operators" / "demo").iterdir())
    assert "Choose another folder" in forge(workspace, "warmup", "--load", "c.zip", "--into", "c.zip", expect=2).err


def test_the_sample_of_version_1_is_read_and_refused_for_its_architecture(workspace):
    sample = archive.Archive(SAMPLE)
    sample.verify()
    sample.close()
    assert len(sample.checksums) == 4
    assert "arch is 9.0 there and none here" in forge(workspace, "warmup", "--load", SAMPLE, expect=3).err


@pytest.fixture
def job(workspace, monkeypatch):
    for name, part in (("TRITON_CACHE_DIR", "triton"), ("TORCHINDUCTOR_CACHE_DIR", "inductor")):
        monkeypatch.setenv(name, str(workspace / "host" / part))

    def run(device="cpu"):
        request = CacheMachineRequest(packages=[], device=device, cache_file=str(workspace / "c.zip"))
        return open_backend(Workspace(workspace), "local").run(WorkerJob(request, 60), lambda stage: None).result

    return run


def test_jobs_load_at_the_same_time_and_then_only_if_something_is_gone(workspace, job):
    make(workspace / "c.zip", {f"triton/K{number}/k.cubin": b"code" for number in range(200)})
    with ThreadPoolExecutor() as pool:
        assert all(isinstance(result, CacheMachine) for result in pool.map(job, ["cpu"] * 3))
    kernel = workspace / "host" / "triton" / "KEY" / "add.cubin"
    written = kernel.stat().st_mtime_ns
    job()
    assert kernel.stat().st_mtime_ns == written
    kernel.unlink()
    job()
    assert kernel.read_bytes() == b"code"


def test_a_job_refuses_a_cache_of_another_device_for_good(workspace, job):
    make(workspace / "c.zip")
    result = job("cuda")
    assert result.refused and not result.retryable and "device is cpu there" in result.failure
