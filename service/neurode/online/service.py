"""The online learning service. An update is computed on a copy, committed, and then served."""

from collections.abc import Callable

from neurode.inference.model_cache import ModelCache
from neurode.online.update_batch import UpdateBatch, UpdateRequest
from neurode.registry.online_model import OnlineModel, replay_update_log
from neurode.store import idempotency, models
from neurode.store.database import Connection, Database
from neurode.store.group_commit import GroupCommitter
from neurode.store.models import ModelRecord


class OnlineLearningService:
    def __init__(self, database: Database, model_cache: ModelCache) -> None:
        self._database = database
        self._model_cache = model_cache
        self.submit = GroupCommitter(self.apply_updates).submit

    def apply_updates(self, name: str, requests: list[UpdateRequest]) -> list[bytes | Exception]:
        """Returns each request's encoded response or its error."""
        record, online_model = self._model_cache.get_online_model(name)
        keys, stored = [request.key for request in requests if request.key], {}
        if keys:
            with self._database.read() as connection:
                stored = idempotency.get_responses(connection, keys)
        # Optimistic concurrency: compute outside the lock, and recompute inside it on a conflict.
        batch = UpdateBatch(record, online_model, requests, stored)
        with self._database.write() as connection:
            if not batch.commit(connection):
                record = models.get_model(connection, name, lock=True)
                online_model = replay_update_log(connection, record, online_model)
                stored = idempotency.get_responses(connection, keys)
                batch = UpdateBatch(record, online_model, requests, stored)
                batch.commit(connection)
        batch.publish(self._model_cache)
        return batch.results

    def apply_prepared_update(
        self, name: str, prepare: Callable[[Connection, ModelRecord], UpdateRequest | None]
    ) -> OnlineModel:
        """Run `prepare` under the model's lock, and commit its writes together with its update."""
        _, online_model = self._model_cache.get_online_model(name)
        with self._database.write() as connection:
            record = models.get_model(connection, name, lock=True)
            request = prepare(connection, record)
            online_model = replay_update_log(connection, record, online_model)
            if request is None:
                return online_model
            batch = UpdateBatch(record, online_model, [request], {})
            if isinstance(batch.results[0], Exception):
                raise batch.results[0]
            batch.commit(connection)
        batch.publish(self._model_cache)
        return batch.online_model
