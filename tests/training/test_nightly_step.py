"""A training step as a gate of the nightly."""

import shlex
import sys

import pytest
from support import forge

from forgekernel import load_trends

STEP = f"{shlex.quote(sys.executable)} train.py"


def list_step(project, keys):
    (project.folder / "operators" / "decoder").mkdir(parents=True, exist_ok=True)
    (project.folder / "forge.toml").write_text(f'[[nightly.gates]]\nop = "decoder"\n{keys}')


@pytest.mark.slow
def test_a_step_turns_red_when_it_gets_slower_than_on_earlier_nights_or_wrong(project):
    list_step(project, f'step = "{STEP}"\nswap = {{ model.Norm = "ours.py:run" }}\nseconds = 2\nmin_speedup = 0')
    kernel = project.folder / "ours.py"

    def night(body, code):
        kernel.write_text(f"import time\nfrom kernels import norm_forward\n\ndef run(self, x):\n    {body}\n")
        # From another folder, because the list names its files from the workspace's root.
        folder = project.folder / "operators"
        return forge(folder, "nightly", "--out", "../out", "--json", expect=code, OMP_NUM_THREADS="1").json

    def red(result):
        """The host's own speed varies, which is a finding too, and never red."""
        return [each for each in result["findings"] if each["red"]]

    assert night("return norm_forward(self, x)", 0)["gates"][0]["status"] == "passed"
    (finding,) = red(night("return time.sleep(0.03) or norm_forward(self, x)", 1))
    assert (finding["problem"], finding["subject"]) == ("slower", f"{STEP} (model.Norm=ours.py:run)")
    assert "source_hash" in [each["what"] for each in finding["differences"]]
    (finding,) = red(night("return norm_forward(self, x + 0.02 * (x - x.detach()))", 1))
    assert finding["problem"] == "wrong" and "grad_x is 2.00e-02" in finding["sentence"]
    (series,) = load_trends("decoder", workspace=project.folder).series
    assert len({each.run for each in series.points}) == 3 and series.key.window == "wall"
    assert "model.Norm=ours.py:run" in (project.folder / "out" / "report.html").read_text()
    assert not (project.folder / "checkpoint.pt").exists()


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ('step = "python train.py"\nuse = { rms_norm = "missing.py" }', "missing.py"),
        ('step = "python \'train.py"', "No closing quotation"),
        ('candidate = "kernels.py"\nuse = { rms_norm = "torch" }', "`use` is only for a gate with a `step`"),
    ],
)
def test_a_mistake_in_a_steps_table_is_named(project, keys, says):
    list_step(project, keys)
    done = forge(project.folder, "nightly", "--dry-run", expect=2)
    assert says in done.out + done.err
