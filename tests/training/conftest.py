import os
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, forge


class Project:
    """The example of the manual, whose files a test may edit."""

    def __init__(self, folder):
        self.folder = shutil.copytree(ROOT / "docs" / "examples" / "training", folder)
        shutil.copy(Path(__file__).with_name("kernels.py"), folder)
        self.edit("train.py", "(2, 257)", "(2, 33)")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def run(self, *arguments, expect, command=("python", "train.py"), gpu=False):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = forge(self.folder, *arguments, "--", *command, expect=expect, gpu=gpu, PATH=path)
        assert not (self.folder / "checkpoint.pt").exists()
        return done

    def use_every_feature(self, reentrant=False):
        """Autocast, two batches a step, and checkpointing."""
        self.edit("model.py", "import torch\n", "import torch\nfrom torch.utils.checkpoint import checkpoint\n")
        self.edit("model.py", "self.blocks(self.embedding(tokens))", "self.layers(self.embedding(tokens))")
        layers = f"for block in self.blocks:\n            x = checkpoint(block, x, use_reentrant={reentrant})"
        method = f"    def layers(self, x):\n        {layers}\n        return x\n\n    def forward(self, tokens)"
        self.edit("model.py", "    def forward(self, tokens)", method)
        self.edit(
            "train.py", "    logits = model", "    with torch.autocast(device, torch.bfloat16):\n        logits = model"
        )
        self.edit("train.py", "    loss.backward()\n", "    loss.backward()\n    if step % 2 == 0:\n        continue\n")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
