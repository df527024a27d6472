"""An API process."""

import gc
import logging
import os
import socket
import sys
from functools import cache
from types import FrameType

import uvicorn
from prometheus_client import values

from neurode.api.app import create_app
from neurode.api.dependencies import Dependencies
from neurode.server.background import start_service, stop_service
from neurode.settings import Settings

_SHUTDOWN_TIMEOUT = 20
# Uvicorn logs both for each request with `Upgrade: h2c`, which it correctly serves as HTTP/1.1.
_UPGRADE_WARNINGS = ("Unsupported upgrade request", "No supported WebSocket library")


def serve_api(settings: Settings, listener: socket.socket) -> None:
    # By default, each update of a metric calls `getpid`. This process never forks.
    values.ValueClass = values.MultiProcessValue(cache(os.getpid))  # type: ignore[no-untyped-call]
    service = Dependencies(settings)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            # The base method forces an exit on a second signal, and raises the signal on return.
            self.should_exit = True
            service.stopping.set()

    logging.getLogger("uvicorn.error").addFilter(
        lambda record: not record.getMessage().startswith(_UPGRADE_WARNINGS)
    )
    start_service(service)
    config = uvicorn.Config(
        create_app(service),
        interface="asgi3",
        http="zttp",
        loop="zuvloop",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
    )
    # A full garbage collection over the imported modules would stall a request for 100 ms.
    gc.freeze()
    # A prediction waits this long for the GIL whenever another thread holds it.
    sys.setswitchinterval(0.0005)
    Server(config).run([listener])
    stop_service(service)
