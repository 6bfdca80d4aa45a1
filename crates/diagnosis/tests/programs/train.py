"""Failures of PyTorch that need no GPU. The argument names the one to run."""

import datetime
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def allocate(*_):
    torch.empty(1 << 48)


def shapes():
    torch.nn.Linear(4, 2)(torch.ones(3, 5))


def cuda():
    torch.ones(1).cuda()


def load():
    torch.load("checkpoints/last.pt")


def save():
    with open("out/last.pt", "wb") as file:
        torch.save(torch.ones(1 << 20), file)


def share():
    torch.ones(1 << 20).share_memory_()


def loader_file():
    list(DataLoader(["images/1.png"], num_workers=1, collate_fn=lambda x: Path(x[0]).read_bytes()))


def loader_shm():
    list(DataLoader([torch.ones(1 << 20)] * 4, num_workers=1))


def spawn():
    torch.multiprocessing.spawn(allocate, nprocs=2)


def ranks(second_rank, timeout=60):
    """Rank 1 calls `second_rank`, while rank 0 waits for it in a collective."""
    dist.init_process_group("gloo")
    group = dist.new_group(timeout=datetime.timedelta(seconds=timeout))
    dist.barrier()
    print("step 0 loss 2.3")
    if dist.get_rank() == 1:
        second_rank()
    dist.all_reduce(torch.ones(1), group=group)


def rank_allocates():
    ranks(allocate)


def rank_raises():
    ranks(shapes)


def rank_hangs():
    ranks(lambda: time.sleep(60), timeout=2)


def lightning():
    import pytorch_lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            if index == 3:
                allocate()
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = pl.Trainer(max_epochs=1, logger=False, accelerator=sys.argv[2])
    trainer.fit(Model(), DataLoader(torch.ones(8, 1)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
