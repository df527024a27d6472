"""Dynamic batching: the requests received in one event-loop iteration share a forward pass.

There is no batching delay, and a row's prediction does not depend on the rest of its batch.
"""

from asyncio import sleep
from collections import defaultdict
from collections.abc import Callable

_UNBATCHED_COUNT = 7
"""The requests that run at once after two batches of one: waiting for others would cost a lone
client an event-loop iteration each time."""


class DynamicBatcher[Key, Request, Response]:
    def __init__(self, process_batch: Callable[[Key, list[Request]], list[Response]]) -> None:
        self._process_batch = process_batch
        self._pending: defaultdict[Key, tuple[list[Request], list[Response]]]
        self._pending = defaultdict(lambda: ([], []))
        self._unbatched_count, self._was_concurrent = 0, False

    async def submit(self, key: Key, request: Request) -> Response:
        """The first caller to resume processes every pending request that has this `key`."""
        if self._unbatched_count:
            self._unbatched_count -= 1
            return self._process_batch(key, [request])[0]
        requests, responses = batch = self._pending[key]
        index = len(requests)
        requests.append(request)
        try:
            await sleep(0)
        finally:
            is_leader = self._pending.get(key) is batch and self._pending.pop(key)
        if is_leader:
            is_alone = len(requests) == 1 and not (self._pending or self._was_concurrent)
            self._unbatched_count = _UNBATCHED_COUNT if is_alone else 0
            self._was_concurrent = len(requests) > 1
            try:
                responses += self._process_batch(key, requests)
            except Exception:
                if len(requests) == 1:
                    raise
        # If the batch failed, retry alone, so that an error reaches only its own request.
        return responses[index] if responses else self._process_batch(key, [request])[0]
