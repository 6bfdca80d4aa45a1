"""Drives the cluster with submitit. The argument is `array` or `timeout`."""

import os
import sys
import time

import submitit
from submitit.helpers import Checkpointable, TorchDistributedEnvironment


def square(number):
    if number == 3:
        raise ValueError("three")
    return number * number, os.environ["ACCELBUS_ARRAY_INDEX"], os.environ["ACCELBUS_GPU_COUNT"]


def rank():
    environment = TorchDistributedEnvironment().export()
    return environment.rank, environment.world_size, os.environ["CUDA_VISIBLE_DEVICES"]


class Counter(Checkpointable):
    def __init__(self):
        self.starts = 0

    def __call__(self):
        self.starts += 1
        if self.starts == 1:
            time.sleep(1000)
        return self.starts, os.environ["SLURM_RESTART_COUNT"]


def until_state(job, state):
    while job.get_info(mode="force").get("State") != state:
        time.sleep(0.1)


executor = submitit.AutoExecutor(folder="logs", slurm_max_num_timeout=1)
assert executor.cluster == "slurm"
if sys.argv[1] == "timeout":
    executor.update_parameters(timeout_min=1, slurm_signal_delay_s=50)
    assert executor.submit(Counter()).result() == (2, "1")
else:
    executor.update_parameters(gpus_per_node=1, slurm_array_parallelism=2)
    jobs = executor.map_array(square, range(4))
    assert [job.result() for job in jobs[:3]] == [(n * n, str(n), "1") for n in range(3)]
    assert "three" in str(jobs[3].exception())
    until_state(jobs[3], "FAILED")

    executor.update_parameters(gpus_per_node=2, tasks_per_node=2)
    assert executor.submit(rank).results() == [(0, 2, "0"), (1, 2, "1")]

    executor.update_parameters(tasks_per_node=1)
    sleeper = executor.submit(time.sleep, 1000)
    until_state(sleeper, "RUNNING")
    sleeper.cancel()
    until_state(sleeper, "CANCELLED")
print("checked")
