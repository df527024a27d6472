"""Logging: one JSON object per line on standard error. A call's `extra` adds fields."""

import logging
import traceback
from typing import Any

from pythonjsonlogger.json import JsonFormatter


class _Formatter(JsonFormatter):
    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, _: Any) -> None:
        # An exception's message can quote a row's values, so log only its type and traceback.
        fields = {"level": record.levelname.lower()}
        if record.exc_info and record.exc_info[0]:
            fields["exception"] = record.exc_info[0].__name__
            fields["traceback"] = "".join(traceback.format_tb(record.exc_info[2]))
        super().add_fields(log_data, record, fields)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    field_names, renamed = ["time", "level", "processName", "message"], {"processName": "process"}
    handler.setFormatter(_Formatter(field_names, rename_fields=renamed, timestamp="time"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("neurode").setLevel(level.upper())
    # DBOS adds a handler with its own format unless its logger has one.
    logging.getLogger("dbos").addHandler(handler)
    logging.getLogger("dbos").propagate = False
