"""Uploads and downloads."""

import logging

import pytest
from conftest import DEADLINE, shell

import accelbus


def finished(client, script, **options):
    job = client.wait(shell(client, script, **options).id, timeout=DEADLINE)
    assert job.outcome == "succeeded", job
    return job.id


def test_an_uploaded_folder_is_run_and_its_results_come_back(client, tmp_path, caplog):
    code = tmp_path / "-code"
    code.mkdir()
    (code / "data.txt").write_text("one\n")
    (code / ".env").write_text("TOKEN=secret\n")
    with caplog.at_level(logging.WARNING, "accelbus"):
        upload = client.upload(code)
    assert "leaves out .env" in caplog.text

    script = 'test ! -e .env && cp data.txt model.pt && echo 0.9 > "$ACCELBUS_OUTPUT/score"'
    job = finished(client, script, upload=upload)
    assert client.download(job, tmp_path / "all").files == 2
    assert (tmp_path / "all/_workdir/model.pt").read_text() == "one\n"

    client.download(job, tmp_path / "chosen", paths=["score"])
    assert [path.name for path in (tmp_path / "chosen").iterdir()] == ["score"]
    client.download(job, tmp_path / "source", source=True)
    assert [path.name for path in (tmp_path / "source").iterdir()] == ["data.txt"]

    with pytest.raises(accelbus.Error, match="not empty"):
        client.download(job, tmp_path / "all")
    assert client.download(job, tmp_path / "all", force=True).files == 2


def test_a_download_that_lacks_a_file_gives_the_others_and_raises(client, tmp_path):
    script = 'cd "$ACCELBUS_OUTPUT"; echo 0.9 > score; truncate -s 9T huge'
    job = client.wait(shell(client, script).id, timeout=DEADLINE).id
    with pytest.raises(accelbus.Incomplete) as raised:
        client.download(job, tmp_path)
    assert list(raised.value.download.missing) == ["huge"]
    assert (tmp_path / "score").read_text() == "0.9\n"
    with pytest.raises(accelbus.NotFound):
        client.download(10**9, tmp_path / "none")


def test_files_cannot_move_without_the_command(client, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELBUS_BIN", str(tmp_path / "absent"))
    with pytest.raises(accelbus.NotFound, match="need the `accelbus` command"):
        client.upload(tmp_path)
