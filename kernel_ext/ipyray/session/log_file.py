"""Where kernels, scripts and the command write ipyray's log."""

import logging
import os

from ipyray_runtime import log, registry
from ipyray_runtime.record.redaction import keep_environment_secret, redact

MAX_BYTES = 1_000_000


def start() -> None:
    keep_environment_secret()
    log.send_to(_SharedFile())


class _SharedFile(logging.Handler):
    """Opens its file for each line, so that it follows a rotation by another process.

    RotatingFileHandler would go on writing to the file that it had opened.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            path = registry.home() / "kernel.log"
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(descriptor, "ab") as file:
                file.write(f"{redact(self.format(record))}\n".encode(errors="replace"))
                if file.tell() > MAX_BYTES:
                    path.replace(path.with_suffix(".log.1"))
        except (OSError, RuntimeError):  # RuntimeError: the user has no home directory
            self.handleError(record)
