import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import DEADLINE, SOURCE, Lab, shell, until

import accelbus

JOB = """
import accelbus, os, time
client = accelbus.Client(patience=0)
print("before")
while client.progress(1, 2):
    time.sleep(0.05)
open("noticed", "w").close()
client.set_property("self", "result", 7)
print("after")
"""


@pytest.fixture
def own_lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.end()


def test_waits_logs_events_and_jobs_ride_out_a_restart(own_lab, tmp_path):
    with ThreadPoolExecutor() as threads, accelbus.Client(own_lab.admin, patience=0) as client:
        start = client.cursor()
        job = client.submit(
            [sys.executable, "-c", JOB], cwd=tmp_path, env={"PYTHONPATH": SOURCE}
        ).id
        log = client.logs(job, follow=True)
        said = next(log)
        rest = threads.submit(b"".join, log)
        waited = threads.submit(client.wait, job)
        heard = threads.submit(next, client.events(after=start, types=["job.completed"]))

        own_lab.stop()
        until("the job finds the broker away", (tmp_path / "noticed").exists)
        with pytest.raises(accelbus.Unavailable, match="cannot reach the broker") as away:
            shell(client, "true")
        with pytest.raises(accelbus.WaitTimeout, match="does not answer"):
            client.wait(job, timeout=0)
        own_lab.start()

        assert waited.result(DEADLINE).succeeded
        assert heard.result(DEADLINE).job == waited.result()
        assert said + rest.result(DEADLINE) == b"before\nafter\n"
        assert client.get_property(job, "result").value == 7
        again = [shell(client, "true", request_id=away.value.request_id).id for _ in range(2)]
        assert again == [job + 1] * 2


def test_a_revocation_ends_a_wait(lab):
    with ThreadPoolExecutor() as threads, accelbus.Client(lab.member("leaver")) as client:
        waiting = threads.submit(next, client.events(after=client.cursor(), types=["job.degraded"]))
        lab.cli("user", "revoke", "leaver", "--project", "vision")
        with pytest.raises(accelbus.Forbidden, match="revoked"):
            waiting.result(DEADLINE)
