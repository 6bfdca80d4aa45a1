"""Adds up the ranks with the framework that its argument names, and prints the sum on each rank."""

import os
import sys


def say(rank, size, total):
    node = os.environ["ACCELBUS_NODE_RANK"]
    sys.stdout.write(f"sum {int(total)} on rank {rank} of {size}, node {node}\n")


def mpi():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    say(world.rank, world.size, world.allreduce(world.rank))
    with open(os.path.join(sys.argv[2], f"rank-{world.rank}"), "w") as result:
        result.write(os.environ["ACCELBUS_ACCELERATORS_JSON"])


def lightning():
    import pytorch_lightning as pl
    import torch

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def on_train_end(self):
            total = self.all_gather(self.global_rank).sum()
            say(self.global_rank, self.trainer.world_size, total)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = pl.Trainer(max_epochs=1, logger=False, enable_progress_bar=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(12, 1)))


def accelerate():
    import torch
    from accelerate import Accelerator

    state = Accelerator(cpu=True)
    total = state.gather(torch.tensor([state.process_index])).sum()
    say(state.process_index, state.num_processes, total)
    # Otherwise Gloo's threads sometimes abort the process as it exits.
    state.end_training()


def deepspeed():
    import deepspeed
    import torch

    deepspeed.init_distributed("gloo")
    rank = torch.distributed.get_rank()
    total = torch.tensor(rank)
    torch.distributed.all_reduce(total)
    say(rank, torch.distributed.get_world_size(), total)
    torch.distributed.destroy_process_group()


def jax():
    import jax
    from jax.experimental import multihost_utils

    env = os.environ
    jax.distributed.initialize(None, int(env["ACCELBUS_NODE_COUNT"]), int(env["NODE_RANK"]))
    total = multihost_utils.process_allgather(jax.process_index()).sum()
    say(jax.process_index(), jax.process_count(), total)


def ray():
    import ray

    ray.init()
    where = ray.remote(lambda: int(os.environ["ACCELBUS_NODE_RANK"]))
    places = [{f"node:{node['NodeManagerAddress']}": 0.01} for node in ray.nodes()]
    say(0, len(places), sum(ray.get([where.options(resources=it).remote() for it in places])))


globals()[sys.argv[1]]()
