"""The blocking client. Its event loop has a thread of its own, so the caller may have one too."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import Self

from ._async import AsyncClient
from ._errors import Invalid

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(lambda: method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate[Client, P], Iterator[T]]:
    @functools.wraps(method)
    def iterate(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items = method(self._client, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        while (item := self._run(step)) is not None:
            yield item

    return iterate


class Client:
    """`AsyncClient` with methods that block. Threads may share one, and it works in a notebook."""

    def __init__(
        self,
        creds: str | os.PathLike[str] | None = None,
        *,
        server: str | None = None,
        project: str | None = None,
        patience: float = 10.0,
    ) -> None:
        self._client = AsyncClient(creds, server=server, project=project, patience=patience)
        self._process = os.getpid()
        #: Keeps a call from being handed to a loop that is about to stop.
        self._handing_over = threading.Lock()
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="accelbus", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection, and cancels the calls of other threads. Jobs go on."""
        if os.getpid() != self._process:
            return
        with self._handing_over:
            if self._is_closed:
                return
            self._is_closed = True
        asyncio.run_coroutine_threadsafe(self._wind_up(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _wind_up(self) -> None:
        await self._client.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._loop.shutdown_asyncgens()

    def _run(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if os.getpid() != self._process:
            raise Invalid("a client does not survive a fork; make one in each process")
        with self._handing_over:
            if self._is_closed:
                raise Invalid("this client is closed")
            future = asyncio.run_coroutine_threadsafe(start(), self._loop)
        try:
            return future.result()
        finally:
            # After Ctrl-C, the wait would otherwise go on unseen.
            future.cancel()

    call = _blocking(AsyncClient.call)
    submit = _blocking(AsyncClient.submit)
    rerun = _blocking(AsyncClient.rerun)
    rerun_array = _blocking(AsyncClient.rerun_array)
    failures = _blocking(AsyncClient.failures)
    job = _blocking(AsyncClient.job)
    cancel = _blocking(AsyncClient.cancel)
    requeue = _blocking(AsyncClient.requeue)
    signal = _blocking(AsyncClient.signal)
    cancel_array = _blocking(AsyncClient.cancel_array)
    wait = _blocking(AsyncClient.wait)
    wait_many = _blocking(AsyncClient.wait_many)
    wait_array = _blocking(AsyncClient.wait_array)
    logs = _iterating(AsyncClient.logs)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
    cursor = _blocking(AsyncClient.cursor)
    events = _iterating(AsyncClient.events)
    set_property = _blocking(AsyncClient.set_property)
    get_property = _blocking(AsyncClient.get_property)
    wait_property = _blocking(AsyncClient.wait_property)
    properties = _blocking(AsyncClient.properties)
    progress = _blocking(AsyncClient.progress)
    offers = _blocking(AsyncClient.offers)
