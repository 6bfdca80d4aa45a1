"""Trains a small network, and checkpoints into its own folder as most training code does.

It stops before steps 100 and 200 until it is preempted, so that a test knows where it is.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch

STEPS = 300
CHECKPOINT = Path("checkpoints/last.pt")
SIGNALS = Path(sys.argv[1]) if len(sys.argv) > 1 else None

torch.manual_seed(0)
torch.set_num_threads(1)
layers = [torch.nn.Linear(32, 512), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(512, 1)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.Adam(model.parameters())
first = 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["random"])
    first = saved["step"]
print(f"from step {first}", flush=True)

signalled = []
signal.signal(signal.SIGTERM, lambda *_: signalled.append(True))
for step in range(first, STEPS):
    if SIGNALS and step > first and step % 100 == 0:
        (SIGNALS / f"at-{step}").touch()
        while not signalled:
            time.sleep(0.02)
    if signalled:
        CHECKPOINT.parent.mkdir(exist_ok=True)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"random": torch.get_rng_state(), "step": step}, CHECKPOINT)
        sys.exit(1)
    inputs = torch.randn(64, 32)
    loss = (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

weights = torch.cat([each.flatten() for each in model.parameters()])
Path(os.environ["ACCELBUS_OUTPUT"], "weights").write_text(repr(weights.tolist()))
