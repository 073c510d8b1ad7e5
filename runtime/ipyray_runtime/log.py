"""ipyray's own log. Each process says once where it goes; until then it goes nowhere."""

import logging
import sys
import traceback
from types import TracebackType

# Not from `getLogger`: the user's logging settings travel to workers, and must neither carry this
# logger along nor print its lines in a cell.
logger = logging.Logger("ipyray")
logger.addHandler(logging.NullHandler())


def send_to(handler: logging.Handler) -> None:
    form = "%(asctime)s %(process)d %(levelname)s %(module)s:%(lineno)d %(message)s"
    handler.setFormatter(logging.Formatter(form))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk
    logger.handlers = [handler]


def ignored(*, stacklevel: int = 2) -> None:
    """Call it in an `except` block that goes on without the exception."""
    said = traceback.format_exception_only(sys.exception())[-1].strip()
    logger.debug("ignored %.300s", said, stacklevel=stacklevel)


class suppress:
    """As `contextlib.suppress`, with a line in the log."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if caught := isinstance(error, self._kinds):
            ignored(stacklevel=3)
        return caught
