import asyncio
import json
import os
import shutil
import socket
import ssl
import subprocess

import nats
import pytest
from conftest import free_port, shell, until

import accelbus


def who(**arguments):
    with accelbus.Client(patience=0, **arguments) as client:
        return client.wait(shell(client, "true").id).user


def test_the_credential_is_found_as_the_command_line_finds_it(lab, ann, tmp_path, monkeypatch):
    with pytest.raises(accelbus.Unavailable, match="there is no deployment"):
        who()
    monkeypatch.delenv("ACCELBUS_HOME")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "accelbus").mkdir()
    shutil.copy(lab.admin, tmp_path / "accelbus/admin.creds")
    assert who() == "admin"
    shutil.copy(ann, tmp_path / "accelbus/login.creds")
    assert who() == "ann"
    monkeypatch.setenv("NATS_CREDS", str(lab.admin))
    assert (who(), who(creds=ann)) == ("admin", "ann")

    dead = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("NATS_URL", dead)
    with pytest.raises(accelbus.Unavailable, match=dead):
        who()
    assert who(server=f"{dead},nats://127.0.0.1:{lab.port}") == "admin"


def test_a_wrong_file_or_address_is_named(lab, ann, tmp_path):
    (tmp_path / "cut").write_text(ann.read_text().partition("\nSU")[0])
    (tmp_path / "torn").write_text(ann.read_text() + "-----BEGIN CERTIFICATE-----\nAAAA\n")
    for arguments, cause in [
        ({"creds": tmp_path / "none"}, "cannot read"),
        ({"creds": tmp_path / "cut"}, "is no credential"),
        ({"creds": tmp_path / "torn"}, "certificate .* is damaged"),
        ({"creds": lab.home / "tracker/service.creds"}, "not for a user"),
        ({"creds": ann, "server": "nats://127.0.0.1:port"}, "is no server address"),
    ]:
        with pytest.raises(accelbus.Invalid, match=cause):
            accelbus.Client(**arguments)


def certificate(folder, name):
    flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    flags += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    subprocess.run(["openssl", "req", *flags.split()], cwd=folder, check=True, capture_output=True)
    return (folder / f"{name}.pem").read_text()


def with_ca(creds, pem, folder, prefix=""):
    path = folder / "with-ca.creds"
    path.write_text(creds.read_text() + "".join(prefix + line for line in pem.splitlines(True)))
    return path


@pytest.fixture
def bare_server(tmp_path):
    """A nats-server with TLS and nothing behind it: its URL, and its certificate."""
    pem, port = certificate(tmp_path, "server"), free_port()
    flags = f"-a 127.0.0.1 -p {port} --tls --tlscert server.pem --tlskey server.key".split()
    server = subprocess.Popen([os.environ["ACCELBUS_NATS_SERVER"], *flags], cwd=tmp_path)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until("the server listens", listens)
        yield f"nats://127.0.0.1:{port}", pem
    finally:
        server.kill()
        server.wait()


def test_a_credential_with_a_ca_takes_no_other_server(ann, bare_server, tmp_path):
    creds = with_ca(ann, certificate(tmp_path, "other"), tmp_path)
    with pytest.raises(accelbus.Forbidden, match="has no TLS"):
        who(creds=creds)
    with pytest.raises(accelbus.Forbidden, match="is not trusted"):
        who(creds=creds, server=bare_server[0])


@pytest.mark.parametrize("prefix", ["", "# "])
def test_a_later_broker_over_tls_is_retried_and_understood(ann, bare_server, tmp_path, prefix):
    url, pem = bare_server
    requests = []
    replies = [
        {"error": {"code": "unavailable", "message": "restarting"}},
        {"error": {"code": "busy", "message": "full"}},
        {"id": 7, "count": 1, "warnings": [], "novel": True},
        {"error": {"code": "over_budget", "message": "no", "field": "name", "novel": 1}},
    ]

    async def answer(message):
        requests.append(json.loads(message.data))
        await message.respond(json.dumps(replies.pop(0)).encode())

    async def converse():
        trust = ssl.create_default_context(cadata=pem)
        broker = await nats.connect(url, tls=trust, allow_reconnect=False)
        await broker.subscribe("accelbus.v1.api.vision.ann.tracker.submit", cb=answer)
        await broker.flush()
        creds = with_ca(ann, pem, tmp_path, prefix)
        async with broker, accelbus.AsyncClient(creds, server=url) as client:
            submitted = await client.submit(["true"])
            assert (submitted.id, submitted.raw["novel"]) == (7, True)
            with pytest.raises(accelbus.Error) as raised:
                await client.submit(["true"])
            assert (raised.value.code, raised.value.field) == ("over_budget", "name")

    asyncio.run(converse())
    assert requests[0] == requests[1] == requests[2] != requests[3]
