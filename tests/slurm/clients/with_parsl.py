"""Runs apps on a block of workers that Parsl starts through srun."""

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number * number, os.environ["SLURM_JOB_ID"]


provider = SlurmProvider(launcher=SrunLauncher(), init_blocks=1, max_blocks=1)
executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=2)
with parsl.load(Config(executors=[executor], usage_tracking=False)):
    results = [square(number) for number in range(5)]
    assert [result.result() for result in results] == [(n * n, "2") for n in range(5)]
    assert [status.state.name for status in provider.status(["2"])] == ["RUNNING"]
print("checked")
