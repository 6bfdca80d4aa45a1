"""Submits a job over NATS and prints its completion event. Needs only nats-py[nkeys].

    python submit_and_wait.py ~/.local/state/accelbus/admin.creds --gpu 1 -- nvidia-smi

A live subscription can miss an event, say while NATS restarts. A program that must not miss one
calls `tracker.wait`, or reads the reliable feed, `tracker.events`.
"""

import argparse
import asyncio
import json
import ssl
import sys
import uuid
from pathlib import Path
from typing import Any

import nats

PROJECT, USER = "admin", "admin"
SERVER_LINE = "# accelbus server: "


async def run(credentials: Path, job: dict[str, Any]) -> dict[str, Any]:
    # Accelbus writes the server's address, and any CA, at the end of each credential.
    text = credentials.read_text()
    ca = "".join(text.partition("-----BEGIN CERTIFICATE-----")[1:])
    tls = ssl.create_default_context(cadata=ca) if ca else None
    server = text.partition(SERVER_LINE)[2].split()[0]
    async with await nats.connect(
        server,
        user_credentials=str(credentials),
        inbox_prefix=f"_INBOX.{PROJECT}.{USER}",
        max_reconnect_attempts=3,
        tls=tls,
    ) as client:
        # Subscribe first: a short job can complete before the reply to its submit is read.
        completions = await client.subscribe(f"accelbus.v1.event.{PROJECT}.job.*.completed")

        key = str(uuid.uuid4())
        request = json.dumps(job | {"request_id": key, "completion_key": key}).encode()
        subject = f"accelbus.v1.api.{PROJECT}.{USER}.tracker.submit"
        reply = json.loads((await client.request(subject, request, timeout=10)).data)
        if "error" in reply:
            return dict(reply)
        for line in [f"submitted job {reply['id']} with the key {key}", *reply["warnings"]]:
            print(line, file=sys.stderr)

        while True:
            event: dict[str, Any] = json.loads((await completions.next_msg(timeout=None)).data)
            if event["data"].get("completion_key") == key:
                return event


def main() -> None:
    parser = argparse.ArgumentParser(description="Submit a job and print its completion event.")
    parser.add_argument("credentials", type=Path, help="admin.creds")
    parser.add_argument("--gpu", help="the cards, such as 1, 24GB or A100:2")
    parser.add_argument("command", nargs="+")
    arguments = parser.parse_intermixed_args()

    job = {"command": arguments.command, "resources": {"gpu": arguments.gpu}}
    answer = asyncio.run(run(arguments.credentials, job))
    if "error" in answer:
        sys.exit(f"refused: {answer['error']['message']}")
    print(json.dumps(answer, indent=2))
    sys.exit(0 if answer["data"]["outcome"] == "succeeded" else 1)


if __name__ == "__main__":
    main()
