"""Logs the failures of what is tried again and again, each at most once a minute."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cachetools.func import ttl_cache

from ipyray_runtime.log import logger


@ttl_cache(ttl=60)
def log_failure(attempt: str, unforeseen: type[Exception] | None = None) -> None:
    """Call it in an `except` block. Each unforeseen class of error gets its traceback."""
    level = logging.ERROR if unforeseen else logging.DEBUG
    logger.log(level, "%s failed: %.300r", attempt, sys.exception(), exc_info=bool(unforeseen))


@contextmanager
def may_fail(attempt: str, *foreseen: type[Exception]) -> Iterator[None]:
    """Goes on after the errors named; with none named, after any. It is a decorator too."""
    try:
        yield
    except foreseen or Exception as error:  # noqa: B030
        log_failure(attempt, None if foreseen else type(error))
