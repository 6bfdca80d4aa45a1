"""Prints the seconds that HyperQueue takes over an array of /bin/true on 8 GPUs.

Usage: rate_peer.py PATH_OF_HQ COUNT, in new network and UTS namespaces.

HyperQueue keeps its journal, as Accelbus keeps its records. It makes no output files, as
Accelbus makes none for a job that prints nothing. The time is that of the whole submit command.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

SET_FLAGS, UP = 0x8914, 1
CARDS = 8
START_TIMEOUT_S = 30


@contextmanager
def in_background(command: list[str]) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def run(command: list[str], timeout: float | None = None) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=timeout).stdout


def time_array(hq: list[str], count: int) -> float:
    job = [f"--array=1-{count}", "--resource=gpus/nvidia=1", "--stdout=none", "--stderr=none"]
    start = time.perf_counter()
    run([*hq, "submit", "--wait", *job, "--", "/bin/true"])
    seconds = time.perf_counter() - start

    # The submit succeeds even if its tasks fail.
    [listed] = json.loads(run([*hq, "--output-mode=json", "job", "list", "--all"]))
    if listed["task_stats"]["finished"] != count:
        sys.exit(f"not all of HyperQueue's tasks finished: {listed['task_stats']}")
    return seconds


def main(program: str, count: int) -> None:
    socket.sethostname("localhost")
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sh22x", b"lo", UP))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        hq = [program, f"--server-dir={folder}"]
        # Each task takes a core as well, so the worker claims as many cores as cards.
        resources = [f"--cpus={CARDS}", f"--resource=gpus/nvidia=range(1-{CARDS})"]
        with in_background([*hq, "server", "start", f"--journal={folder}/journal"]):
            run([*hq, "server", "wait"], START_TIMEOUT_S)
            with in_background([*hq, "worker", "start", *resources]):
                run([*hq, "worker", "wait", "1"], START_TIMEOUT_S)
                print(time_array(hq, count))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
