"""Submits job.py, follows its progress, and tells it to stop once its loss is low enough.

    python watch.py ~/.local/state/accelbus/admin.creds

Needs only nats-py[nkeys].
"""

import argparse
import asyncio
import base64
import json
import ssl
import sys
from pathlib import Path
from typing import Any

import nats

PROJECT, USER = "admin", "admin"
GOOD_ENOUGH = 0.2


async def watch(credentials: Path) -> bool:
    # Accelbus writes the server's address, and any CA, at the end of each credential.
    text = credentials.read_text()
    ca = "".join(text.partition("-----BEGIN CERTIFICATE-----")[1:])
    tls = ssl.create_default_context(cadata=ca) if ca else None
    server = text.partition("# accelbus server: ")[2].split()[0]
    inbox = f"_INBOX.{PROJECT}.{USER}"
    client = await nats.connect(
        server, user_credentials=str(credentials), inbox_prefix=inbox, tls=tls
    )

    async def call(operation: str, **body: Any) -> dict[str, Any]:
        subject = f"accelbus.v1.api.{PROJECT}.{USER}.tracker.{operation}"
        # The broker answers a wait within 30 s, if only to say that it timed out.
        message = await client.request(subject, json.dumps(body).encode(), timeout=40)
        reply: dict[str, Any] = json.loads(message.data)
        if "error" in reply:
            sys.exit(f"{operation}: {reply['error']['message']}")
        return reply

    script = "#!/usr/bin/env python3\n" + Path(__file__).with_name("job.py").read_text()
    job = (await call("submit", command=["job.py"], script=script))["id"]

    version = 0
    while True:
        news = await call("property.get", id=job, name="progress", after_version=version)
        if news["ended"]:
            break
        if news["timed_out"]:
            continue
        version, progress = news["version"], news["value"]
        print(f"job {job}: epoch {progress['done']}, {progress['text']}")
        if progress["loss"] <= GOOD_ENOUGH:
            await call("property.set", id=job, name="stop", value="the loss is low enough")
            break

    while (waited := await call("wait", id=job))["timed_out"]:
        pass
    log = await call("logs", id=job, stream="stdout")
    print(base64.b64decode(log["data"]).decode(), end="")
    print(f"job {job} {waited['job']['outcome']}: {waited['job']['message']}")
    await client.close()
    return bool(waited["job"]["outcome"] == "succeeded")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Stop a job once its loss is low enough.")
    parser.add_argument("credentials", type=Path, help="admin.creds")
    sys.exit(0 if asyncio.run(watch(parser.parse_args().credentials)) else 1)
