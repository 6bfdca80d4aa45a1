"""Runs a small sweep, and picks its best result. Start `accelbus up`, and then: python sweep.py

The same file is the job, so its host needs this folder and this Python.
"""

import os
import sys
from pathlib import Path

import accelbus

RATES = [0.1, 0.01, 0.001]
EPOCHS = 5


def train(client: accelbus.Client, rate: float) -> None:
    """Inside a job, the client needs no credential."""
    for epoch in range(1, EPOCHS + 1):
        loss = abs(rate - 0.01) + 1 / epoch  # Here goes the training.
        client.progress(epoch, EPOCHS, f"loss {loss:.3f}")
    client.set_property("self", "loss", loss)
    print(f"rate {rate} ends with loss {loss:.3f}")


def sweep(client: accelbus.Client) -> None:
    start = client.cursor()
    array = client.submit(
        [sys.executable, Path(__file__).resolve()],
        array=f"0-{len(RATES) - 1}",
        env={"PYTHONPATH": os.environ.get("PYTHONPATH", "")},
    )
    for warning in array.warnings:
        print(f"warning: {warning}", file=sys.stderr)

    losses = {}
    for event in client.events(after=start, types=["job.completed"]):
        if (job := event.job) and job.id in array.ids:
            if not job.succeeded:
                errors = b"".join(client.logs(job.id, stream="stderr")).decode()
                sys.exit(f"job {job.id} {job.message}\n{errors}")
            print(f"job {job.id}:", b"".join(client.logs(job.id)).decode(), end="")
            losses[RATES[job.id - array.id]] = client.get_property(job.id, "loss").value
            if len(losses) == array.count:
                break
    print(f"the best rate is {min(losses, key=lambda rate: losses[rate])}")


if __name__ == "__main__":
    try:
        with accelbus.Client() as client:
            if index := os.environ.get("ACCELBUS_ARRAY_INDEX"):
                train(client, RATES[int(index)])
            else:
                sweep(client)
    except accelbus.Error as error:
        sys.exit(f"error: {error}")
