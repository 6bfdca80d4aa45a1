"""How long to keep asking. Every operation can be repeated without harm."""

import asyncio
import json
import logging
import math
import os
import time
from collections.abc import Coroutine, Mapping
from typing import Any

from . import _errors
from ._errors import Busy, Internal, Invalid, Unavailable, WaitTimeout
from ._lines import JobLine, NatsLine

#: How long one request waits at the broker. A request that died with a service costs this much.
SLICE = 5.0
#: How long a reply may take, beyond the time that its request asked to wait.
_REPLY = 5.0
_RETRY = 0.1
#: How long after a wait's timeout a broker that does not answer is given up on.
_LAST_WORD = 2.0

log = logging.getLogger("accelbus")
Body = Mapping[str, Any]
Reply = dict[str, Any]


class Caller:
    def __init__(self, line: NatsLine | JobLine, patience: float) -> None:
        self.line = line
        self._patience = patience
        self.is_closed = False

    async def once(self, operation: str, body: Body, timeout: float) -> Reply:
        if self.is_closed:
            raise Invalid("this client is closed")
        answer = await self.line.send(operation, _encode(body), timeout)
        try:
            reply = dict(json.loads(answer))
            error = _errors.from_wire(reply["error"]) if "error" in reply else None
        except (ValueError, TypeError, KeyError) as cause:
            raise Internal(f"cannot read the reply to `{operation}`: {cause}") from None
        if error:
            raise error
        return reply

    async def call(self, operation: str, body: Body, *, persist: bool = False) -> Reply:
        """Tries again for the client's patience, or with `persist` for as long as it takes."""
        timeout = _REPLY + (body.get("timeout_ms") or 0) / 1000
        give_up = None
        while True:
            try:
                return await _cancellable(self.once(operation, body, timeout))
            except (Busy, Unavailable) as error:
                give_up = give_up or time.monotonic() + self._patience
                if time.monotonic() >= give_up:
                    if not persist:
                        error.request_id = body.get("request_id")
                        raise
                    log.warning("%s; still waiting, and running jobs go on", error)
                    give_up = math.inf
            await asyncio.sleep(_RETRY)

    async def wait(self, operation: str, body: Body, timeout: float | None, what: str) -> Reply:
        """Asks a slice at a time, until a reply has not timed out."""
        if timeout is not None and not timeout >= 0:
            raise Invalid(f"`timeout` is in seconds from 0, not {timeout}", "timeout")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            request = {**body, "timeout_ms": math.ceil(min(left, SLICE) * 1000)}
            asking = self.call(operation, request, persist=True)
            try:
                reply = await asyncio.wait_for(
                    asking, None if left == math.inf else left + _LAST_WORD
                )
            except asyncio.TimeoutError:
                cause = "the broker does not answer"
                raise WaitTimeout(f"timed out waiting for {what}, and {cause}") from None
            if not reply["timed_out"]:
                return reply
            if left <= SLICE:
                raise WaitTimeout(f"timed out waiting for {what}")


async def _cancellable(asking: Coroutine[Any, Any, Reply]) -> Reply:
    """Runs it as a task, since nats-py can swallow a cancellation while it connects or closes."""
    task = asyncio.create_task(asking)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def _encode(body: Body) -> bytes:
    try:
        return json.dumps(body, default=_plain, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise Invalid(f"the request cannot be written as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"it holds a {type(value).__name__}")
