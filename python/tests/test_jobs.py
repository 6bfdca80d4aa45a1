import asyncio
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from conftest import DEADLINE, SOURCE, UNTIL_GO, shell

import accelbus


def test_a_member_runs_a_job_on_a_card_and_reads_its_bytes(client):
    script = r"printf '\377\000%s' $WORD; head -c 2000000 /dev/zero; echo oh >&2; exit 3"
    submitted = shell(client, script, resources={"gpu": "80GB"}, env={"WORD": "hi"})
    job = client.wait(submitted.id)
    assert (job.project, job.user, job.outcome, job.exit_code) == ("vision", "ann", "failed", 3)
    assert (job.succeeded, job.host, len(job.accelerators)) == (False, "gpu-1", 1)
    assert job.submitted_at <= job.completed_at <= datetime.now(UTC)
    assert b"".join(client.logs(job.id)) == b"\xff\0hi" + bytes(2_000_000)
    assert list(client.logs(job.id, stream="stderr")) == [b"oh\n"]


def test_a_log_is_followed_as_it_is_written(client, tmp_path):
    job = shell(client, f"echo one; {UNTIL_GO}; echo two", cwd=tmp_path).id
    following = client.logs(job, follow=True)
    assert next(following) == b"one\n"
    assert list(client.logs(job)) == [b"one\n"]
    (tmp_path / "go").touch()
    assert list(following) == [b"two\n"]


def test_waits_for_any_for_all_and_with_a_timeout(client):
    slow, quick = shell(client, "sleep 300").id, shell(client, "true").id
    tally = client.wait_many([slow, quick], until="any")
    assert (tally.pending, tally.outcomes) == ([slow], {"succeeded": 1})
    assert client.wait(slow, state="running").state == "running"
    with pytest.raises(accelbus.WaitTimeout, match=f"job {slow}$"):
        client.wait(slow, timeout=0.05)
    assert client.cancel(slow).state == "stopping"
    assert client.wait_many([slow, quick]).outcomes == {"succeeded": 1, "cancelled": 1}


def test_an_array_is_awaited_and_cancelled_as_one(client):
    first = shell(client, "exit $ACCELBUS_ARRAY_INDEX", array="0-2")
    array = client.wait_array(first.id)
    assert (array.outcomes, array.succeeded) == ({"succeeded": 1, "failed": 2}, False)
    unfit = shell(client, "true", array="1-4", resources={"gpu": 8}, after_any=first.ids)
    assert unfit.warnings
    client.cancel_array(unfit.id)
    assert client.wait_array(unfit.id).outcomes == {"cancelled": 4}


def test_the_feed_resumes_after_any_event(client):
    start = client.cursor()
    ids = [client.wait(shell(client, "true").id).id for _ in range(3)]
    first = next(client.events(after=start, types=["job.completed"]))
    rest = client.events(after=first.cursor, types=["job.completed"], follow=False)
    assert [event.job.id for event in [first, *rest]] == ids
    cards = client.events(service="inventory", types=["accelerator.created"], follow=False)
    assert [(event.data["host"], event.job) for event in cards] == [("gpu-1", None)] * 2
    with pytest.raises(accelbus.CursorExpired):
        next(client.events(after=client.cursor(service="inventory")))


def test_a_job_and_its_owner_talk_through_properties(client):
    inside = """
import accelbus
client = accelbus.Client()
assert client.progress(2, 5, "warm")
client.set_property("self", "heard", client.wait_property("self", "order").value)
try:
    client.call("inventory.host.list", {})
except accelbus.Forbidden:
    print(client.job("self").id, *client.properties("self"))
"""
    job = client.submit([sys.executable, "-c", inside], env={"PYTHONPATH": SOURCE}).id
    assert client.wait_property(job, "progress").value == {"done": 2, "total": 5, "text": "warm"}
    with pytest.raises(accelbus.NotFound):
        client.get_property(job, "order")
    with pytest.raises(accelbus.Conflict):
        client.set_property(job, "order", 0, if_version=4)
    order = {"long": "é" * 30_000}
    assert client.set_property(job, "order", order, if_version=0).version == 1
    assert client.wait_property(job, "heard").value == order
    assert client.wait_property(job, "heard", after_version=1) is None
    assert b"".join(client.logs(job)) == b"%d heard order progress\n" % job


def test_offers_come_cheapest_first_or_with_the_reason_for_none(lab, client):
    (lab.folder / "acme.csv").write_text(
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region\n"
        "large,H100,2,32,256,5.5,north\nsmall,H100,1,16,128,2.5,north\n"
    )
    lab.cli("catalog", "import", "acme.csv", "--provider", "acme")
    found = client.offers({"gpu": "H100"})
    prices = [(offer.instance_type, offer.hourly_cost) for offer in found.offers]
    assert (prices, found.reasons) == ([("small", 2.5), ("large", 5.5)], [])
    none = client.offers({"gpu": "H100:8"})
    assert none.offers == [] and "8" in none.reasons[0]


@pytest.mark.parametrize(
    ("call", "kind", "field"),
    [
        (lambda c: shell(c, "true", resources={"cpu": -1}), accelbus.Invalid, "resources.cpu"),
        (lambda c: shell(c, "true", gpus=1), accelbus.Invalid, "gpus"),
        (lambda c: c.submit("echo hi"), accelbus.Invalid, "command"),
        (lambda c: shell(c, "x" * 20_000_000), accelbus.TooLarge, None),
        (lambda c: c.set_property(2, "loss", float("nan")), accelbus.Invalid, None),
        (lambda c: c.progress(1, 2), accelbus.Invalid, "id"),
        (lambda c: c.progress(3, 2), accelbus.Invalid, "value"),
        (lambda c: c.wait(2, timeout=-1), accelbus.Invalid, "timeout"),
        (lambda c: c.wait(999_999), accelbus.NotFound, None),
        (lambda c: c.call("inventory.project.create", {"name": "x"}), accelbus.Forbidden, None),
    ],
)
def test_an_error_carries_its_code_and_field(client, call, kind, field):
    with pytest.raises(accelbus.Error) as raised:
        call(client)
    assert (type(raised.value), raised.value.code, raised.value.field) == (kind, kind.code, field)


def test_both_clients_work_in_a_running_event_loop(ann):
    async def notebook():
        with accelbus.Client(ann) as blocking:
            assert blocking.wait(shell(blocking, "true").id).succeeded
        async with accelbus.AsyncClient(ann) as client:
            jobs = await asyncio.gather(*(client.submit(["echo", word]) for word in "abc"))
            return [chunk for job in jobs async for chunk in client.logs(job.id, follow=True)]

    assert asyncio.run(notebook()) == [b"a\n", b"b\n", b"c\n"]


def test_a_closed_or_forked_client_says_so_and_does_not_hang(client, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(accelbus.Invalid, match="fork"):
        patch.setattr(os, "getpid", lambda: 1)
        client.cursor()
    client.close()
    with pytest.raises(accelbus.Invalid, match="closed"):
        client.cursor()


def test_the_example_finds_the_best_rate(lab):
    example = Path(__file__).parents[1] / "examples/sweep.py"
    env = lab.env | {"PYTHONPATH": SOURCE}
    ran = subprocess.run(
        [sys.executable, example], env=env, capture_output=True, check=False, timeout=DEADLINE
    )
    assert (ran.stderr, ran.stdout.splitlines()[-1]) == (b"", b"the best rate is 0.01")


def test_a_job_keeps_its_tags_and_names_who_cancelled_it(lab):
    with accelbus.Client(lab.member("tagger")) as client:
        job = shell(client, "sleep 100", tags={"run": "7"}).id
        client.cancel(job)
        ended = client.wait(job)
        assert (ended.tags, ended.cancelled_by) == ({"run": "7"}, "vision.tagger")


def test_a_sweeps_failures_are_grouped_and_run_again_with_the_callers_variable(client, monkeypatch):
    script = "[ $ACCELBUS_ARRAY_INDEX = 1 ] || [ $WORD = new ] || cat /no/such/file"
    array = shell(client, script, array="1-3", env={"WORD": "old"}).id
    client.wait_array(array)
    assert client.job(array + 1).diagnosis["code"] == "missing_file"
    assert [(group["count"], group["indices"]) for group in client.failures(array)] == [(2, "2-3")]
    with pytest.raises(accelbus.Invalid, match="was given WORD"):
        client.rerun_array(array, failed=True)

    monkeypatch.setenv("WORD", "new")
    again = client.rerun_array(array, failed=True, priority=200)
    assert client.wait_array(again.id).outcomes == {"succeeded": 2}
    job = client.wait(client.rerun(array + 2, env={"WORD": "old"}).id)
    assert (job.outcome, job.rerun_of, job.array["index"]) == ("failed", array, 3)
