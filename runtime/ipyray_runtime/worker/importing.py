"""A harness that imports modules, so that a later cell on this worker finds them loaded."""

import importlib

from ipyray_runtime.log import suppress
from ipyray_runtime.worker.context import RunContext


def run(context: RunContext) -> None:
    for module in context.source.split():
        with suppress(Exception):  # a cell that needs it meets the error itself
            importlib.import_module(module)
