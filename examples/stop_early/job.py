"""A job that reports its progress, and stops early when it is told to. Run it with watch.py.

It needs no library and no credential: it speaks one line of JSON at a time to its own socket.
From a shell script, `accelbus progress` and `accelbus property get self stop` do the same.
"""

import json
import os
import socket
import time
from typing import Any

EPOCHS = 1000


def call(operation: str, body: dict[str, Any]) -> dict[str, Any]:
    with socket.socket(socket.AF_UNIX) as keeper:
        keeper.connect(os.environ["ACCELBUS_SOCKET"])
        keeper.sendall(json.dumps({"operation": operation, "body": body}).encode() + b"\n")
        return dict(json.loads(keeper.makefile().readline()))


def main() -> None:
    for epoch in range(1, EPOCHS + 1):
        time.sleep(0.1)  # Here goes the training.
        loss = 1 / epoch
        # While the broker is away each reply is an `error`, and the training simply goes on.
        progress = {"done": epoch, "total": EPOCHS, "text": f"loss {loss:.3f}", "loss": loss}
        call("tracker.property.set", {"name": "progress", "value": progress})
        if reason := call("tracker.property.get", {"name": "stop"}).get("value"):
            print(f"stopped after epoch {epoch} of {EPOCHS}: {reason}")
            return
    print(f"finished all {EPOCHS} epochs")


if __name__ == "__main__":
    main()
