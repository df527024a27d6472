"""Group commit: requests that arrive during one transaction share the next."""

import asyncio
from collections.abc import Callable, Sequence

from polars.exceptions import PanicException


class GroupCommitter[Request, Result]:
    """`commit` runs in a thread, on one batch at a time for each name. It returns a result or an
    exception for each request. If it raises, every request fails with that exception.

    After a commit for concurrent clients, the next waits for `delay` seconds, so that they can all
    join it again. A lone client never waits. `count_clients` takes a batch's requests.
    """

    def __init__(
        self,
        commit: Callable[[str, list[Request]], Sequence[Result | Exception]],
        delay: float = 0,
        count_clients: Callable[[list[Request]], int] = len,
    ) -> None:
        self._commit, self._delay, self._count_clients = commit, delay, count_clients
        self._queues: dict[str, list[tuple[Request, asyncio.Future[Result]]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, name: str, request: Request) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        if name not in self._queues:
            self._queues[name] = []
            task = loop.create_task(self._drain(name))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future: asyncio.Future[Result] = loop.create_future()
        self._queues[name].append((request, future))
        return future

    async def _drain(self, name: str) -> None:
        while batch := self._queues[name]:
            self._queues[name] = []
            requests = [request for request, _ in batch]
            try:
                results = await asyncio.to_thread(self._commit, name, requests)
            except Exception as error:
                results = [error] * len(batch)
            except PanicException as panic:
                results = [RuntimeError().with_traceback(panic.__traceback__)] * len(batch)
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            if self._delay and (self._queues[name] or self._count_clients(requests) > 1):
                await asyncio.sleep(self._delay)
        del self._queues[name]
