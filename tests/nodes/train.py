"""Trains a small model under torchrun, and resumes from the checkpoint that rank 0 has saved.

With a step as its argument, the last rank is killed there in the first attempt.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
inputs = torch.randn(96, 8)
targets = torch.sin(inputs).sum(1, keepdim=True)
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

checkpoint, first = Path(os.environ["ACCELBUS_OUTPUT"], "checkpoint.pt"), 0
if checkpoint.exists():
    first, weights, momentum = torch.load(checkpoint)
    net.load_state_dict(weights)
    optimizer.load_state_dict(momentum)
print(f"rank {rank} of {size} from step {first}")

for step in range(first, 60):
    if sys.argv[1:] == [str(step)] and rank == size - 1 and os.environ["ACCELBUS_ATTEMPT"] == "1":
        os.killpg(os.getpgid(os.getppid()), signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs[rank::size]), targets[rank::size]).backward()
    optimizer.step()
    if rank == 0 and step % 10 == 9:
        torch.save((step + 1, net.state_dict(), optimizer.state_dict()), checkpoint)
    dist.barrier()
if rank == 0:
    print(f"loss {torch.nn.functional.mse_loss(net(inputs), targets).item():.10f}")
dist.destroy_process_group()
