"""The two ways to the broker: NATS, and the socket of the job that this process belongs to.

A line tries a request once. If that ends as `Unavailable`, it may still have been carried out.
"""

import asyncio
import contextlib
import json
import os
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.client import RawCredentials

from . import _credential
from ._errors import Error, Forbidden, Invalid, NotFound, TooLarge, Unavailable

_DEFAULT_SERVER = "nats://127.0.0.1:4222"
_PAUSES_AFTER_A_REFUSAL = (0.1, 0.4, 1.0)
#: Room for all of a job's properties, however they are escaped.
_LINE_BYTES = 8 * 1024 * 1024


def choose(
    creds: str | os.PathLike[str] | None, server: str | None, project: str | None
) -> "NatsLine | JobLine":
    named = creds or os.environ.get("NATS_CREDS")
    # An attached command has a job's variables, but is its user's own.
    is_a_job = not named and "ACCELBUS_ATTACHED" not in os.environ
    if is_a_job and (socket := os.environ.get("ACCELBUS_SOCKET")):
        if project:
            raise Invalid("a job always acts in its own project; leave `project` out", "project")
        return JobLine(Path(socket))
    if is_a_job and "ACCELBUS_JOB_ID" in os.environ:
        raise Forbidden(
            "a job holds no credential, and this one has no ACCELBUS_SOCKET; give `creds`"
        )
    credential = _credential.read(Path(named).expanduser() if named else _credential.find(project))
    if project not in (None, credential.project):
        cause = f"the credential is for {credential.project}"
        raise Forbidden(f"you have no login for project {project}; {cause}")
    urls = server or os.environ.get("NATS_URL") or credential.server or _DEFAULT_SERVER
    return NatsLine(credential, [_address(url.strip()) for url in urls.split(",")])


def _address(typed: str) -> str:
    url = typed if "://" in typed else f"nats://{typed}"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return url
    raise Invalid(f"`{typed}` is no server address; write it as nats://HOST:PORT", "server")


class NatsLine:
    """Connects whenever it has no connection. With no subscription, there is nothing to restore."""

    def __init__(self, credential: _credential.Credential, servers: list[str]) -> None:
        self._credential = credential
        self._servers = servers
        self._connecting = asyncio.Lock()
        self._nats: Nats | None = None
        self._lost = asyncio.Event()

    def variables(self) -> dict[str, str]:
        """The environment in which the `accelbus` command connects as this line does."""
        return {"NATS_CREDS": str(self._credential.path), "NATS_URL": ",".join(self._servers)}

    async def send(self, operation: str, body: bytes, timeout: float) -> bytes:
        connection, lost = await self._connection()
        if len(body) > connection.max_payload:
            limit = connection.max_payload
            raise TooLarge(f"the message takes {len(body)} bytes, and the limit is {limit}")
        subject = f"accelbus.v1.api.{self._credential.project}.{self._credential.user}.{operation}"
        reply = asyncio.create_task(connection.request(subject, body, timeout=timeout))
        cut_off = asyncio.create_task(lost.wait())
        try:
            await asyncio.wait([reply, cut_off], return_when=asyncio.FIRST_COMPLETED)
            if not reply.done():
                raise Unavailable(f"`{operation}` was cut off by a restart of the broker")
            return reply.result().data
        except nats.errors.NoRespondersError:
            cause = "its service is not running (see `accelbus up` or `serve`)"
            raise Unavailable(f"`{operation}` has nobody to answer it: {cause}") from None
        except nats.errors.TimeoutError:
            raise Unavailable(f"`{operation}` got no answer in time") from None
        except nats.errors.BadSubjectError:
            raise Invalid(f"`{operation}` is no operation's name") from None
        except (nats.errors.Error, OSError) as error:
            raise Unavailable(f"the connection to the broker is down: {error}") from None
        finally:
            reply.cancel()
            cut_off.cancel()

    async def _connection(self) -> tuple[Nats, asyncio.Event]:
        async with self._connecting:
            if self._nats is None or not self._nats.is_connected:
                self._nats, self._lost = await self._connect_despite_refusals()
            return self._nats, self._lost

    async def _connect_despite_refusals(self) -> tuple[Nats, asyncio.Event]:
        """The server of `accelbus up` refuses everyone for the first moment after its start."""
        for pause in _PAUSES_AFTER_A_REFUSAL:
            with contextlib.suppress(Forbidden):
                return await self._connect_to_any()
            await asyncio.sleep(pause)
        return await self._connect_to_any()

    async def _connect_to_any(self) -> tuple[Nats, asyncio.Event]:
        failures = []
        for _ in range(len(self._servers)):
            # The one that was used last is tried last.
            self._servers.append(self._servers.pop(0))
            try:
                return await self._connect(self._servers[-1])
            except Error as error:
                failures.append(error)
        # While one server is only away, the others' refusals are not the last word.
        raise max(failures, key=lambda error: isinstance(error, Unavailable))

    async def _connect(self, server: str) -> tuple[Nats, asyncio.Event]:
        credential, connection, lost = self._credential, Nats(), asyncio.Event()
        causes: list[Exception] = []

        async def on_error(error: Exception) -> None:
            causes[:] = [error]

        async def on_close() -> None:
            lost.set()

        try:
            await connection.connect(
                server,
                name=f"user.{credential.project}.{credential.user}",
                user_credentials=RawCredentials(credential.text),
                inbox_prefix=f"_INBOX.{credential.project}.{credential.user}",
                tls=credential.tls,
                # nats-py would send a stale request after reconnecting, and hide a revocation.
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                # The default takes minutes to notice a dead link.
                ping_interval=5,
                error_cb=on_error,
                closed_cb=on_close,
            )
        except BaseException as error:
            with contextlib.suppress(Exception):
                await connection.close()
            if isinstance(error, nats.errors.Error | OSError):
                is_vague = isinstance(error, nats.errors.NoServersError) and causes
                raise _explain(server, causes[0] if is_vague else error) from None
            raise
        return connection, lost

    async def close(self) -> None:
        if self._nats is not None:
            with contextlib.suppress(OSError):
                await self._nats.close()


def _explain(server: str, cause: Exception) -> Error:
    if isinstance(cause, nats.errors.SecureConnWantedError):
        return Forbidden(f"the server at {server} has no TLS, which this credential requires")
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Forbidden(f"the server at {server} is not trusted: {cause.verify_message}")
    if "authorization violation" in str(cause).lower():
        return Forbidden(
            f"the server at {server} refused the credential: "
            "it is revoked, or for another deployment"
        )
    return Unavailable(f"cannot reach the broker at {server}: {str(cause) or 'it is silent'}")


class JobLine:
    """Needs no credential, and reaches only its job's family of jobs."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    def variables(self) -> dict[str, str]:
        raise Forbidden("a job holds no credential to move files with; give `creds`")

    async def send(self, operation: str, body: bytes, timeout: float) -> bytes:
        try:
            return await asyncio.wait_for(self._converse(operation, body), timeout)
        except asyncio.TimeoutError:
            raise Unavailable(f"`{operation}` got no answer in time") from None
        except OSError as error:
            raise NotFound(f"cannot reach the job's keeper at {self._socket}: {error}") from None

    async def _converse(self, operation: str, body: bytes) -> bytes:
        # An address has room for about a hundred bytes, and the path may be longer.
        folder = os.open(self._socket.parent, getattr(os, "O_PATH", os.O_RDONLY))
        try:
            is_long = len(os.fsencode(self._socket)) > 100
            path = f"/proc/self/fd/{folder}/{self._socket.name}" if is_long else self._socket
            reader, writer = await asyncio.open_unix_connection(path, limit=_LINE_BYTES)
        finally:
            os.close(folder)
        try:
            writer.write(b'{"operation":%s,"body":%s}\n' % (json.dumps(operation).encode(), body))
            if answer := await reader.readline():
                return answer
            raise ConnectionResetError("it hung up")
        finally:
            writer.close()

    async def close(self) -> None:
        """Each request has closed its own connection."""
