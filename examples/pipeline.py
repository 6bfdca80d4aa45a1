"""A pipeline in which each completed training job causes one evaluation job. Needs only nats-py[nkeys].

    accelbus subscription create evaluate --type job.completed --creds ann.creds
    python pipeline.py ann.creds work --project vision --user ann &    # as many as you like
    python pipeline.py ann.creds produce --project vision --user ann --count 3

It keeps no state, and any part can be killed at any time. A message may then come twice, but each
submit has an id that follows from what it is for, so a repeat makes no second job.
"""

import argparse
import asyncio
import json
import re
import ssl
from pathlib import Path
from typing import Any

import nats
from nats.aio.client import Client

SUBSCRIPTION = "evaluate"


async def connect(credentials: Path, project: str, user: str) -> Client:
    # Accelbus writes the server's address, and any CA, at the end of each credential.
    text = credentials.read_text()
    ca = "".join(text.partition("-----BEGIN CERTIFICATE-----")[1:])
    return await nats.connect(
        re.findall(r"# accelbus server: (\S+)", text)[0].split(","),
        user_credentials=str(credentials),
        inbox_prefix=f"_INBOX.{project}.{user}",
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.5,
        tls=ssl.create_default_context(cadata=ca) if ca else None,
    )


async def submit(client: Client, prefix: str, key: str, job: dict[str, Any]) -> None:
    """Returns once JetStream has acknowledged the submit. It outlasts an outage, and a full queue."""
    body, headers = json.dumps(job).encode(), {"Nats-Msg-Id": key}
    while True:
        try:
            await client.jetstream().publish(f"{prefix}.queue.submit", body, headers=headers)
            return
        except (nats.errors.Error, TimeoutError) as error:
            print(f"{key} will be sent again: {error!r}", flush=True)
            await asyncio.sleep(0.5)


async def produce(client: Client, prefix: str, options: argparse.Namespace) -> None:
    for seed in range(options.count):
        job = {
            "command": ["sh", "-c", options.train],
            "env": {"SEED": str(seed)},
            "tags": {"stage": "train", "run": options.run},
        }
        await submit(client, prefix, f"train-{options.run}-{seed}", job)


async def work(client: Client, prefix: str, options: argparse.Namespace) -> None:
    stream = f"ACCELBUS_{options.project}"
    completions = await client.jetstream().pull_subscribe_bind(SUBSCRIPTION, stream=stream)
    while True:
        try:
            messages = await completions.fetch(10, timeout=2)
        except TimeoutError:
            continue
        except nats.errors.Error as error:
            print(f"the broker is away, or has no subscription {SUBSCRIPTION}: {error}", flush=True)
            await asyncio.sleep(1)
            continue
        for message in messages:
            event = json.loads(message.data)
            trained, tags = event["data"], event["data"].get("tags", {})
            if tags.get("stage") == "train" and trained["outcome"] == "succeeded":
                job = {
                    "command": ["sh", "-c", options.evaluate],
                    "env": {"TRAINED": str(trained["id"])},
                    "tags": tags | {"stage": "evaluate"},
                    "traceparent": event.get("traceparent"),
                }
                await submit(client, prefix, f"evaluate-{trained['id']}", job)
            # Only now, so that another worker gets the event if this one dies first.
            await message.ack()


async def main() -> None:
    parser = argparse.ArgumentParser(description="Evaluate each training job once.")
    parser.add_argument("credentials", type=Path)
    parser.add_argument("role", choices=["produce", "work"])
    parser.add_argument("--project", default="admin", help="that of the credential")
    parser.add_argument("--user", default="admin", help="that of the credential")
    parser.add_argument("--run", default="first", help="a name; to repeat it makes no new jobs")
    parser.add_argument("--count", type=int, default=3, help="how many jobs to train")
    parser.add_argument("--train", default="echo training with seed $SEED", help="a line of shell")
    parser.add_argument("--evaluate", default="echo evaluating job $TRAINED", help="another")
    options = parser.parse_args()

    async with await connect(options.credentials, options.project, options.user) as client:
        prefix = f"accelbus.v1.api.{options.project}.{options.user}"
        await {"produce": produce, "work": work}[options.role](client, prefix, options)


if __name__ == "__main__":
    asyncio.run(main())
