"""Computes on workers that dask-jobqueue starts, and sees them go."""

import os
import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with SLURMCluster(cores=1, memory="1GB", scheduler_options=loopback) as cluster:
        cluster.scale(jobs=2)
        with Client(cluster) as client:
            client.wait_for_workers(2)
            assert sum(client.gather(client.map(abs, range(-100, 0)))) == 5050
            assert sorted(client.run(os.getenv, "SLURM_JOB_ID").values()) == ["2", "3"]
    while subprocess.check_output(["squeue", "--noheader"]):
        time.sleep(0.1)
    print("checked")
