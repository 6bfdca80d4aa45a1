"""Runs the commands in cases.toml, and saves their output in ../corpus/recorded.

Usage: python record.py [NAME...]

The Python that runs this needs torch, pytorch-lightning, accelerate, mpi4py, jax, hydra-core,
rich, ipython and tqdm. The commands also use mpirun, gcc, g++, make, rustc, node, java and perl.
Those that fill a disk mount a small one in a private namespace, which takes root.
../corpus.rs describes the format of the files.
"""

import os
import pty
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent


def run(case, folder):
    """Returns the chunks of the command's output, each with its time and stream, and its end."""
    programs = [f"{sys.prefix}/bin", f"{sys.base_prefix}/bin", os.environ["PATH"]]
    env = {
        "PATH": ":".join(programs),
        "HOME": os.environ["HOME"],
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    if "build" in case:
        subprocess.run(["bash", "-ec", case["build"]], cwd=folder, env=env, check=True)
    if case.get("terminal"):
        reader, out = pty.openpty()
        err, streams = os.dup(out), {reader: "stdout"}
    else:
        (out_reader, out), (err_reader, err) = os.pipe(), os.pipe()
        streams = {out_reader: "stdout", err_reader: "stderr"}
    command = ["bash", "-c", case["run"]]
    if "small" in case:
        mount = f'mkdir -p {case["small"]}; mount -t tmpfs -o size=1m none {case["small"]}; "$@"'
        command = ["unshare", "-m", "sh", "-ec", mount, "sh", *command]

    start, chunks = time.monotonic(), []
    child = subprocess.Popen(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
    )
    os.close(out)
    os.close(err)
    while streams:
        for reader in select.select(list(streams), [], [])[0]:
            try:
                data = os.read(reader, 65536)
            except OSError:  # A terminal reports its end as an error.
                data = b""
            if data:
                chunks.append((time.monotonic() - start, streams[reader], data))
            else:
                del streams[reader]
                os.close(reader)
    if child.wait() == 0:
        sys.exit(f"this command did not fail: {case['run']}")
    return join_chunks(chunks), time.monotonic() - start


def join_chunks(chunks):
    """Joins a stream's chunks that came within 10 ms, so that no path is cut in two."""
    joined = []
    for at, stream, data in chunks:
        if joined and joined[-1][1] == stream and at - joined[-1][0] < 0.01:
            joined[-1][2] += data
        else:
            joined.append([at, stream, data])
    return joined


def neutral(data, folder):
    """Replaces the paths and the host name of the machine that records."""
    for real, shown in [
        (folder, "/home/ada/run"),
        (sys.base_prefix, "/opt/env"),
        (sys.prefix, "/opt/env"),
        (os.environ["HOME"] + "/", "/home/ada/"),
    ]:
        data = data.replace(real.encode(), shown.encode())
    for host in (socket.getfqdn(), socket.gethostname()):
        if host != "localhost":
            data = re.sub(rb"\b%b\b" % re.escape(host.encode()), b"node1", data)
    return data


def escaped(data):
    text = data.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    text = re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f]| $|^(?:@(?= )|=(?=== ))",
        lambda found: f"\\x{ord(found[0]):02x}",
        text,
        flags=re.MULTILINE,
    )
    return text if text.endswith("\n") else text + "\\c\n"


def record(name, case):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE, folder, dirs_exist_ok=True)
        chunks, ended = run(case, folder)
    text = f"=== {name}\n"
    text += "".join(f"{key}: {case[key]}\n" for key in ("expect", "subject", "trap") if key in case)
    for at, stream, data in chunks:
        text += f"@ {at:.3f} {stream}\n{escaped(neutral(data, folder))}"
    (HERE.parent / "corpus/recorded" / f"{name}.txt").write_text(f"{text}@ {ended:.3f} end\n")


if __name__ == "__main__":
    cases = tomllib.loads((HERE / "cases.toml").read_text())
    for name in sys.argv[1:] or cases:
        record(name, cases[name])
