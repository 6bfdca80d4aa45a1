"""Stands in for a training script in the manual's examples. It needs no GPU and no library."""

import argparse
import os
from pathlib import Path

parser = argparse.ArgumentParser(description="Pretend to train a model.")
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed

Path(os.environ.get("ACCELBUS_OUTPUT", "."), "model.txt").write_text(f"seed {seed}\n")
print(f"trained on cards [{os.environ.get('CUDA_VISIBLE_DEVICES', '')}] with seed {seed}")
