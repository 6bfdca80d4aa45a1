"""Runs a Hydra multirun through its submitit launcher."""

import os
import subprocess
import sys
from pathlib import Path

import hydra


@hydra.main(version_base=None)
def train(config):
    Path(f"rate-{config.rate}").write_text(os.environ["SLURM_ARRAY_TASK_ID"])


if len(sys.argv) > 1:
    train()
else:
    sweep = ["--multirun", "hydra/launcher=submitit_slurm", "+rate=1,2,3"]
    subprocess.run([sys.executable, __file__, *sweep], check=True)
    assert [Path(f"rate-{rate}").read_text() for rate in (1, 2, 3)] == ["0", "1", "2"]
    print("checked")
