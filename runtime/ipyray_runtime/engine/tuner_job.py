"""The Ray job of one Tuner, whose driver a worker starts."""

import logging
import os
from typing import Any

import ray


def connection() -> dict[str, Any]:
    """On the worker: what `connect` needs to join its cluster, with its runtime environment."""
    context = ray.get_runtime_context()
    return {"address": context.gcs_address, "runtime_env": dict(context.runtime_env)}


def connect(connection: dict[str, Any]) -> None:
    # A report without the metric would end the whole experiment.
    os.environ.setdefault("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")
    # The newer output prints its tables even with verbose=0.
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")
    ray.init(**connection, log_to_driver=False, logging_level=logging.ERROR)
    ray.init = lambda *_, **__: None  # Existing code may well call it.


def disconnect() -> None:
    ray.shutdown()
