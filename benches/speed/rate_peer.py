"""Prints the seconds that HyperQueue takes over N runs of /bin/true, 8 at a time.

It is started in a new network namespace. HyperQueue keeps no journal here, and no output.
"""

import fcntl
import importlib
import os
import socket
import struct
import sys
import tempfile
import time

SET_FLAGS, UP = 0x8914, 1


def main(count: int) -> None:
    socket.sethostname("localhost")
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
    # It has no type annotations to check against.
    peer = importlib.import_module("hyperqueue")
    worker = importlib.import_module("hyperqueue.cluster").WorkerConfig(cores=8)
    with (
        tempfile.TemporaryDirectory(dir=os.getcwd()) as folder,
        peer.LocalCluster(folder, worker) as cluster,
    ):
        client = cluster.client()

        def run(count: int) -> float:
            job = peer.Job()
            for _ in range(count):
                job.program(["/bin/true"], stdout=None, stderr=None)
            start = time.perf_counter()
            client.wait_for_jobs([client.submit(job)])
            return time.perf_counter() - start

        # Until its worker has connected.
        run(8)
        print(run(count))


if __name__ == "__main__":
    main(int(sys.argv[1]))
