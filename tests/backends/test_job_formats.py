"""What an earlier forge left in a workspace or on a host is still understood."""

import datetime
import json
import shutil

from support import ROOT, forge

from forgekernel.submit import open_host, shipping, slurm_machine
from forgekernel.worker.agent.mirror import Mirror
from forgekernel.workspace import Workspace

FORMATS = ROOT / "tests" / "formats"


def test_a_job_is_listed_and_collected_and_a_newer_one_refused(workspace):
    shutil.copytree(FORMATS / "jobs-1", workspace / ".forge")
    (job,) = forge(workspace, "jobs", "--json", expect=0).json["jobs"]
    assert (job["state"], job["host"], job["collected"]) == ("done", "node7", False)
    assert forge(workspace, "jobs", "collect", job["id"], expect=0).out == "2 ms\n"
    (workspace / ".forge" / "jobs" / "next.json").write_text('{"schema_version": 2}')
    assert "Upgrade forge" in forge(workspace, "jobs", expect=2).err


def test_a_clusters_machine_is_recalled_until_it_is_old(workspace, monkeypatch):
    shutil.copy(FORMATS / "forge-1.toml", workspace / "forge.toml")
    memory = slurm_machine.Memory(open_host(Workspace(workspace), "cluster"))
    memory._file.parent.mkdir(parents=True)
    shutil.copy(FORMATS / "slurm-machine-1.json", memory._file)
    assert memory.recall([]) is None
    monkeypatch.setattr(slurm_machine, "_GOOD_FOR", datetime.timedelta.max)
    assert (memory.recall(["fla"]).packages, memory.recall(["unseen"])) == ({"fla": "0.4.0"}, None)


def test_a_tree_is_reused(tmp_path):
    (tree := tmp_path / "trees" / "client" / "0" / "files" / "work").mkdir(parents=True)
    (tree / "gone").symlink_to("x")
    shutil.copy(FORMATS / "tree-1.json", tree.parents[1] / "tree.json")
    Mirror(tmp_path, lambda job: True).lay_out("client", "new", {"work/kept": ["link", "y"]}, False)
    assert [each.name for each in tree.iterdir()] == ["kept"]


def test_a_digest_is_not_trusted_for_a_file_that_has_changed(tmp_path):
    (known,) = json.loads((FORMATS / "digests-1.json").read_text())["files"].values()
    (file := tmp_path / "kernel.py").write_text("same")
    assert shipping._file_entry(file, {str(file): tuple(known)}, {}) == shipping._file_entry(file, {}, {})
