"""Splits the samples among the MPI ranks, records each rank's part, and prints their sum."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD
samples = range(world.rank, 64, world.size)
with open(f"seen-{os.environ['ACCELBUS_JOB_ID']}-{world.rank}", "a") as seen:
    seen.writelines(f"{sample}\n" for sample in samples)
total = world.reduce(sum(samples))
if world.rank == 0:
    print(total)
