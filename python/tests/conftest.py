"""Throw-away deployments. `ACCELBUS_BIN` names the binary; `scripts/dev test python` sets it."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

import accelbus

BINARY = os.environ["ACCELBUS_BIN"]
SOURCE = str(Path(accelbus.__file__).parents[1])
# Only a failing test waits this long.
DEADLINE = 60
UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


def until(what, holds):
    deadline = time.monotonic() + DEADLINE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def free_port():
    """Below those that the kernel, agents and the Rust tests hand out, so that it stays free."""
    for port in range(5000 + os.getpid() % 4000, 10_000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue


class Lab:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.home = folder / "state"
        self.admin = self.home / "admin.creds"
        self.env = os.environ | {
            "ACCELBUS_HOME": str(self.home),
            "ACCELBUS_RUN_AS": "self",
            "ACCELBUS_CONTAINER_ENGINE": "none",
        }
        self.start()

    def start(self):
        said = self.folder / "up.log"
        flags = f"--port {self.port} --name gpu-1 --cpus 8 --simulate-gpus H100:2".split()
        with said.open("w") as log:
            self.up = subprocess.Popen([BINARY, "up", *flags], env=self.env, stderr=log)
        until("it is up", lambda: "ready" in said.read_text() or self.up.poll() is not None)
        assert self.up.poll() is None, said.read_text()

    def stop(self):
        self.up.send_signal(signal.SIGINT)
        self.up.wait(DEADLINE)

    def cli(self, *words):
        subprocess.run([BINARY, *words], env=self.env, cwd=self.folder, check=True)

    def member(self, name):
        self.cli("user", "add", name, "--project", "vision", "--out", f"{name}.creds")
        return self.folder / f"{name}.creds"

    def end(self):
        # Jobs outlive a deployment, and a failed test's must not.
        if self.up.poll() is not None:
            self.start()
        try:
            with accelbus.Client(self.admin) as admin:
                left = admin.call("tracker.list", {"unfinished": True})["jobs"]
                admin.wait_many([admin.cancel(job["id"]).id for job in left], timeout=DEADLINE)
        finally:
            self.stop()


@pytest.fixture(scope="session", autouse=True)
def no_other_deployment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ["NATS_URL", "NATS_CREDS", "ACCELBUS_SOCKET", "ACCELBUS_JOB_ID"]:
            patch.delenv(name, raising=False)
        patch.setenv("ACCELBUS_HOME", str(tmp_path_factory.mktemp("empty")))
        yield


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    # So long that a job's socket does not fit in an address.
    folder = tmp_path_factory.mktemp("lab") / ("deep" * 20)
    folder.mkdir()
    lab = Lab(folder)
    yield lab
    lab.end()


@pytest.fixture(scope="session")
def ann(lab):
    return lab.member("ann")


@pytest.fixture
def client(ann):
    with accelbus.Client(ann) as client:
        yield client


def shell(client, script, **options):
    return client.submit(["sh", "-c", script], **options)
