"""The client's operations, as coroutines."""

from __future__ import annotations

import asyncio
import base64
import os
import socket
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import Self, Unpack

from . import _files, _lines
from ._calls import SLICE, Caller, log
from ._errors import Busy, Incomplete, Invalid, Unavailable
from ._options import JobOptions, Resources
from ._records import Array, Download, Event, Job, Offer, Offers, Property, Submitted, Tally, read

#: Inside a job, `"self"` is that job.
JobId = int | Literal["self"]
Service = Literal["tracker", "inventory"]

#: How long a follower waits for an agent that may be restarting, before it settles for the tail.
_AGENT_PATIENCE = 10.0
#: A report is not worth holding a job up for.
_PROGRESS_PATIENCE = 2.0


class AsyncClient:
    """A client for one event loop. It connects on first use, and again whenever it must.

    The credential is `creds`, or `NATS_CREDS`, or the saved login, or the local deployment's.
    Inside a job, with neither of the first two, the client uses the job's socket. The server is
    `server`, or `NATS_URL`, or the one that the credential names. If you have logged in to several
    projects, `project` picks one.

    While the broker is away, a call tries again for `patience` seconds and then raises
    `Unavailable`. Whatever waits or follows rides out an outage of any length, or until its
    `timeout` in seconds raises `WaitTimeout`.
    """

    def __init__(
        self,
        creds: str | os.PathLike[str] | None = None,
        *,
        server: str | None = None,
        project: str | None = None,
        patience: float = 10.0,
    ) -> None:
        self._caller = Caller(_lines.choose(creds, server, project), patience)
        # A restart of the broker must not fail a job.
        self._is_inside = isinstance(self._caller.line, _lines.JobLine)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends the connection. Jobs go on."""
        self._caller.is_closed = True
        await self._caller.line.close()

    async def call(self, operation: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Any operation of the contract, such as `mapper.explain`, as plain JSON."""
        return await self._caller.call(operation, body or {}, persist=self._is_inside)

    async def submit(
        self, command: Sequence[str | os.PathLike[str]], **options: Unpack[JobOptions]
    ) -> Submitted:
        """Queues a job or an array, once however often the request has to be sent."""
        if isinstance(command, str):
            raise Invalid("`command` is a list of the program and its arguments", "command")
        request_id = options.get("request_id") or str(uuid.uuid4())
        body = {
            "umask": _own_umask(),
            # `continue_` has its mark only because Python keeps the word for itself.
            **{name.removesuffix("_"): value for name, value in options.items()},
            "command": list(command),
            "request_id": request_id,
        }
        return read(Submitted, await self.call("tracker.submit", body))

    async def rerun(self, job: int, **changes: Unpack[JobOptions]) -> Submitted:
        """Submits a completed job again, with these options changed.

        The job's variables come from `env`, or else from this process.
        """
        return await self._rerun("tracker.rerun", {"id": job}, changes)

    async def rerun_array(
        self, array_id: int, *, failed: bool = False, **changes: Unpack[JobOptions]
    ) -> Submitted:
        """Like `rerun`, for the jobs of an array. The option `array` chooses among its indices."""
        body = {"id": array_id, "failed": failed, "indices": changes.pop("array", None)}
        return await self._rerun("tracker.array.rerun", body, changes)

    async def _rerun(self, operation: str, body: dict[str, Any], changes: JobOptions) -> Submitted:
        source = await self.call("tracker.source", {"id": body["id"]})
        names = os.environ if source["inherits_variables"] else source["named_variables"]
        settings = {
            "request_id": changes.pop("request_id", None) or str(uuid.uuid4()),
            "changes": {name.removesuffix("_"): value for name, value in changes.items()},
            "env": {name: os.environ[name] for name in names if name in os.environ},
            "env_host": socket.gethostname().split(".")[0].lower(),
        }
        return read(Submitted, await self.call(operation, {**body, "with": settings}))

    async def failures(self, array: int) -> list[dict[str, Any]]:
        """An array's failures by cause, each with its `count`, `indices` and `diagnosis`."""
        return list((await self.call("tracker.array.failures", {"id": array}))["groups"])

    async def job(self, job: JobId) -> Job:
        """The job as it stands."""
        return read(Job, await self.call("tracker.get", {"id": _id(job)}))

    async def cancel(self, job: JobId) -> Job:
        """Answers at once. A job that runs is `stopping` until its processes are gone."""
        return read(Job, await self.call("tracker.cancel", {"id": _id(job)}))

    async def requeue(self, job: JobId) -> Job:
        """Stops the job's present attempt, and has the job queued again. It answers at once."""
        body = {"id": _id(job), "attempt": (await self.job(job)).attempt}
        return read(Job, await self.call("tracker.requeue", body))

    async def signal(self, job: JobId, name: str, *, to_command: bool = False) -> Job:
        """Sends a signal such as `USR1` to the processes of a running job that handle it."""
        body = {
            "id": _id(job),
            "signal": name,
            "to_command": to_command,
            "request_id": str(uuid.uuid4()),
        }
        return read(Job, await self.call("tracker.signal", body))

    async def cancel_array(self, array: int) -> Array:
        """Answers at once, and the array's jobs follow."""
        return read(Array, await self.call("tracker.array.cancel", {"id": array}))

    async def wait(
        self, job: int, *, state: str = "completed", timeout: float | None = None
    ) -> Job:
        """The job, once it has reached or passed `state`, whatever its outcome."""
        body = {"id": job, "state": state}
        reply = await self._caller.wait("tracker.wait", body, timeout, f"job {job}")
        return read(Job, reply["job"])

    async def wait_many(
        self,
        jobs: Iterable[int],
        *,
        until: Literal["all", "any"] = "all",
        timeout: float | None = None,
    ) -> Tally:
        """Waits for all of the jobs to complete, or for any."""
        ids = list(jobs)
        if not ids:
            return read(Tally, {"pending": [], "outcomes": {}})
        body = {"ids": ids, "until": until}
        return read(Tally, await self._caller.wait("tracker.wait_many", body, timeout, "the jobs"))

    async def wait_array(self, array: int, *, timeout: float | None = None) -> Array:
        """The array, once all of its jobs are complete."""
        what = f"array {array}"
        reply = await self._caller.wait("tracker.array.wait", {"id": array}, timeout, what)
        return read(Array, reply["array"])

    async def logs(
        self,
        job: int,
        *,
        stream: Literal["stdout", "stderr"] = "stdout",
        follow: bool = False,
        node: int = 0,
    ) -> AsyncIterator[bytes]:
        """One of the job's streams in chunks: so far, or with `follow` until the job is complete.

        For a job on several hosts, `node` is the rank of the one to read.
        Bytes that cannot be given any more are reported to the logger `accelbus`.
        """
        timeout_ms = int(SLICE * 1000) if follow else 0
        body = {"id": job, "node": node, "stream": stream, "offset": 0, "timeout_ms": timeout_ms}
        settle_at = None
        while True:
            chunk = await self._caller.call("tracker.logs", body, persist=follow)
            if follow and chunk["skipped"] and not chunk.get("deleted"):
                settle_at = settle_at or time.monotonic() + _AGENT_PATIENCE
                if time.monotonic() < settle_at:
                    await asyncio.sleep(0.2)
                    continue
            if chunk["skipped"]:
                cause = "they are deleted" if chunk.get("deleted") else "its host is away"
                gap = f"{chunk['skipped']} bytes of job {job}'s {stream}"
                log.warning("%s are left out, since %s", gap, cause)
            elif chunk["data"]:
                settle_at = None
            if chunk["data"]:
                yield base64.b64decode(chunk["data"])
            if chunk["ended"] or (chunk["timed_out"] and not follow):
                return
            body["offset"] = chunk["next_offset"]

    async def upload(self, folder: str | os.PathLike[str] = ".") -> str:
        """Sends what the broker lacks of a folder, and gives the value for `submit`'s `upload`.

        It leaves out what `accelbus submit --upload` does, and tells the logger `accelbus`.
        """
        arguments = ["upload", "--json", "--", os.fspath(folder)]
        return str((await _files.run(arguments, self._caller.line.variables()))["upload"])

    async def download(
        self,
        job: int,
        folder: str | os.PathLike[str],
        *,
        paths: Sequence[str] = (),
        attempt: int | None = None,
        source: bool = False,
        force: bool = False,
    ) -> Download:
        """Fetches the job's results, or those that `paths` name, or with `source` its upload.

        The folder must be empty, unless `force` is given or an earlier download into it was cut
        off. If files are missing, the others are fetched and `Incomplete` is raised. A job on
        several hosts has node 0's files at the top, and node R's under `_node-R/`.
        """
        if isinstance(paths, str):
            raise Invalid("`paths` is a list of paths or patterns", "paths")
        # The command would say that the job is unknown too, but without the code of the error.
        await self.job(job)
        arguments = ["download", "--json", f"--out={os.fspath(folder)}", str(job)]
        arguments += [f"--path={path}" for path in paths]
        arguments += [f"--attempt={attempt}"] * (attempt is not None)
        arguments += ["--source"] * source + ["--force"] * force
        [reply] = await _files.run(arguments, self._caller.line.variables())
        missing = {each["path"]: each["cause"] for each in reply["missing"]}
        download = read(Download, reply, missing=missing)
        if missing or download.outdated:
            cause = download.outdated or f"it lacks {', '.join(list(missing)[:10])}"
            raise Incomplete(f"job {job} was not downloaded in full: {cause}", download)
        return download

    async def cursor(self, *, service: Service = "tracker") -> str:
        """Where the feed stands now, to give to `events` as `after`."""
        return str(
            (await self.call(f"{service}.events", {"after": "now", "timeout_ms": 0}))["next"]
        )

    async def events(
        self,
        *,
        after: str | None = None,
        types: Sequence[str] = (),
        service: Service = "tracker",
        follow: bool = True,
    ) -> AsyncIterator[Event]:
        """The reliable feed, in order and with none missed. Without `follow` it ends at the present.

        `after` is an event's `cursor`, or one from `cursor()`, or `"now"` for the moment at which
        the loop begins. The default is the oldest event kept. `types` are such as `job.completed`.
        """
        if after == "now":
            # Asked again after an outage, "now" would pass over the events in between.
            after = await self.cursor(service=service)
        timeout_ms = int(SLICE * 1000) if follow else 0
        body = {"after": after, "types": types, "limit": 1000, "timeout_ms": timeout_ms}
        while True:
            page = await self._caller.call(f"{service}.events", body, persist=follow)
            for event in page["events"]:
                yield read(Event, event)
            if not (follow or page["events"]):
                return
            body["after"] = page["next"]

    async def set_property(
        self, job: JobId, name: str, value: Any, *, if_version: int | None = None
    ) -> Property:
        """Sets it to any JSON value. `if_version` 0 means that it must not exist yet."""
        body = {"id": _id(job), "name": name, "value": value, "if_version": if_version}
        body["request_id"] = str(uuid.uuid4())
        return read(Property, await self.call("tracker.property.set", body))

    async def get_property(self, job: JobId, name: str) -> Property:
        """Raises `NotFound` if it has not been set."""
        return read(
            Property, await self.call("tracker.property.get", {"id": _id(job), "name": name})
        )

    async def wait_property(
        self, job: JobId, name: str, *, after_version: int = 0, timeout: float | None = None
    ) -> Property | None:
        """A newer version than `after_version`, or `None` if the job completes without one."""
        body = {"id": _id(job), "name": name, "after_version": after_version}
        reply = await self._caller.wait("tracker.property.get", body, timeout, f"`{name}`")
        return read(Property, reply) if reply["version"] > after_version else None

    async def properties(self, job: JobId) -> dict[str, Property]:
        """All of the job's, by name."""
        reply = await self.call("tracker.property.list", {"id": _id(job)})
        return {each["name"]: read(Property, each) for each in reply["properties"]}

    async def progress(self, done: int, total: int, text: str | None = None) -> bool:
        """From inside a job, says how far it has come. Gives `False` if the broker is away."""
        if not (isinstance(done, int) and isinstance(total, int) and 0 <= done <= total and total):
            rule = "whole numbers, with a total of 1 or more and no less than what is done"
            raise Invalid(f"progress takes {rule}, not {done}/{total}", "value")
        value = {"done": done, "total": total} | ({"text": text} if text else {})
        body = {"id": _id("self"), "name": "progress", "value": value}
        try:
            await self._caller.once("tracker.property.set", body, _PROGRESS_PATIENCE)
        except (Busy, Unavailable):
            return False
        return True

    async def offers(
        self, resources: Resources, *, exact: bool = False, limit: int | None = None
    ) -> Offers:
        """The machines for rent that meet `resources`. With `exact`, none has more cards."""
        body = {"resources": resources, "exact": exact, "limit": limit}
        reply = await self.call("mapper.offers", body)
        offers = [read(Offer, offer) for offer in reply["offers"]]
        return read(Offers, reply, offers=offers, reasons=reply.get("reasons", []))


def _id(job: JobId) -> int | str:
    """Outside a job `"self"` stays as it is, and the broker says why that will not do."""
    own = os.environ.get("ACCELBUS_JOB_ID", "")
    return int(own) if job == "self" and own.isdecimal() else job


def _own_umask() -> int:
    """It can be read only by setting it. A strict one keeps other threads' files private meanwhile."""
    umask = os.umask(0o077)
    os.umask(umask)
    return umask
