#!/usr/bin/env python3
"""A provider whose machines are real agents, as processes in the folder of this file.

A test steers it with files there. `offers.json` is its stock. `faults.json` gives the error with which
an instance type is refused. While `hold-POINT` exists, a call stops at that point and makes `at-POINT`.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
MACHINES = HERE / "machines"


def read(name):
    path = HERE / name
    return json.loads(path.read_text()) if path.exists() else {}


def hold(point):
    if (HERE / f"hold-{point}").exists():
        (HERE / f"at-{point}").write_text(f"{os.getpid()}\n")
    while (HERE / f"hold-{point}").exists():
        time.sleep(0.02)


def note(log, entry):
    with (HERE / log).open("a") as file:
        file.write(json.dumps({**entry, "at": time.time()}) + "\n")


def create(request):
    offer = request["offer"]
    note("asked", request)
    hold("before-create")
    if code := read("faults.json").get(offer["instance_type"]):
        key = os.environ.get("ACCELBUS_PROVIDER_KEY")
        return {"error": {"code": code, "message": f"not for {key}"}}
    machine = MACHINES / f"m{os.getpid()}"
    machine.mkdir(parents=True)
    script = request["bootstrap"]
    if offer.get("bare"):
        script = script.replace("agent=$own_agent", "agent=")
    (machine / "bootstrap").write_text(script)
    cards = offer.get("really", f"{offer['gpu_model']}:{offer['gpu_count']}")
    variables = {
        "ACCELBUS_HOME": machine,
        "ACCELBUS_SIMULATE_GPUS": cards,
        "ACCELBUS_NO_CGROUPS": "1",
    }
    with (machine / "console").open("w") as console:
        subprocess.Popen(
            ["sh", "-c", "while [ -e ../../hold-boot ]; do sleep 0.02; done; exec sh bootstrap"],
            cwd=machine,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
            start_new_session=True,
        )
    (machine / "name.new").write_text(request["name"])
    (machine / "name.new").rename(machine / "name")
    note("made", {"id": machine.name, "name": request["name"]})
    hold("after-create")
    return {"id": machine.name}


def delete(request):
    hold("before-delete")
    machine = MACHINES / request["id"]
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink().is_relative_to(machine):
                os.kill(int(process.name), signal.SIGKILL)
        except OSError:
            pass
    if not (HERE / "deaf").exists():
        (machine / "name").unlink(missing_ok=True)
    note("deleted", request)
    hold("after-delete")
    return {}


def machines(_):
    names = MACHINES.glob("*/name")
    return {"machines": [{"id": name.parent.name, "name": name.read_text()} for name in names]}


verbs = {
    "offers": lambda _: read("offers.json"),
    "create": create,
    "list": machines,
    "delete": delete,
}
print(json.dumps(verbs[sys.argv[1]](json.load(sys.stdin))))
