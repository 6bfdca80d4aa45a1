"""Does, through nats-py, what a member may and may not, and prints what came of each.

Arguments: the server, ann's and bob's credentials, the admin's, and a record of bob's project.
"""

import asyncio
import json
import sys

import nats

ANN, BOB = "accelbus.v1.api.vision.ann", "accelbus.v1.api.speech.bob"
ADMIN = "accelbus.v1.api.admin.admin"


async def ask(client, subject, body):
    reply = await client.request(subject, json.dumps(body).encode(), timeout=60)
    return json.loads(reply.data)


async def main(server, ann_file, bob_file, admin_file, bobs_record):
    denied, heard, reached_bob = [], [], []

    async def deny(error):
        denied.append(str(error))

    async def hear(message):
        heard.append(message.subject)

    async def reach_bob(message):
        reached_bob.append(message.subject)

    ann = await nats.connect(
        server, user_credentials=ann_file, inbox_prefix="_INBOX.vision.ann", error_cb=deny
    )
    bob = await nats.connect(server, user_credentials=bob_file, inbox_prefix="_INBOX.speech.bob")
    admin = await nats.connect(server, user_credentials=admin_file)
    await bob.subscribe("_INBOX.speech.bob.planted", cb=reach_bob)
    for subject in ["accelbus.v1.event.speech.>", "accelbus.v1.event.>", "_INBOX.speech.bob.>"]:
        await ann.subscribe(subject, cb=hear)
    ours = await ann.subscribe("accelbus.v1.event.vision.job.*.queued")
    await bob.flush()

    job = json.dumps({"command": ["true"], "name": "forged"}).encode()
    await ann.publish(f"{BOB}.tracker.submit", job)
    await ann.publish(f"{ADMIN}.tracker.submit", job)
    await ann.publish(f"{ANN}.tracker.submit", job, reply="_INBOX.speech.bob.planted")
    await ann.flush()
    record = {"uuid": bobs_record}
    await ask(admin, f"{ADMIN}.inventory.accelerator.update", record | {"changes": {"name": "new"}})
    bobs_job = await ask(bob, f"{BOB}.tracker.submit", {"command": ["true"], "name": "bob's"})
    # Its event comes after all of the above, so whatever was to arrive by then has.
    await ask(ann, f"{ANN}.tracker.submit", {"command": ["true"], "name": "ann's"})
    await ours.next_msg(timeout=60)
    await bob.flush()

    async def code(operation, body):
        return (await ask(ann, f"{ANN}.{operation}", body))["error"]["code"]

    jobs = (await ask(admin, f"{ADMIN}.tracker.list", {}))["jobs"]
    feed = (await ask(ann, f"{ANN}.inventory.events", {"timeout_ms": 0}))["events"]
    result = {
        "record": await code("inventory.accelerator.get", record),
        "job": await code("tracker.get", {"id": bobs_job["id"]}),
        "project": await code("inventory.project.get", {"name": "speech"}),
        "denied": len(denied),
        "heard": heard,
        "reached_bob": reached_bob,
        "jobs": [job["name"] for job in jobs],
        "feed": sorted({event["subject"].split(".")[3] for event in feed}),
    }
    print(json.dumps(result))
    for client in [ann, bob, admin]:
        await client.close()


asyncio.run(main(*sys.argv[1:]))
