"""The dependencies that an API process passes to its routers."""

import threading

from neurode.api.api_key_cache import ApiKeyCache
from neurode.api.readers import ReaderPool
from neurode.inference.model_cache import ModelCache
from neurode.inference.service import InferenceService
from neurode.monitoring.alerts import StatusReader
from neurode.monitoring.prediction_logger import PredictionLogger
from neurode.monitoring.traffic_counter import TrafficCounter
from neurode.online.service import OnlineLearningService
from neurode.settings import Settings
from neurode.store.database import Database
from neurode.store.queue import JobQueue


class Dependencies:
    """A container with no behaviour. `server/background.py` starts and stops its members."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = database = Database(settings.database_url)
        self.queue = JobQueue(database)
        self.model_cache = ModelCache(database, settings.cached_versions, settings.cached_bytes)
        self.online_learning = OnlineLearningService(database, self.model_cache)
        self.readers = ReaderPool()
        self.traffic = TrafficCounter(database)
        self.status_reader = StatusReader()
        logger = PredictionLogger(database)
        self.inference = InferenceService(self.model_cache, self.traffic, logger)
        self.api_keys = ApiKeyCache(database, settings.admin_key)
        self.is_warm = False
        self.warm_up_error: Exception | None = None
        self.stopping = threading.Event()
