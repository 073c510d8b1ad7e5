"""The person at this process's notebook or terminal, who can answer ssh's questions."""

import getpass
import sys
import threading

from ipyray_runtime.log import suppress
from ipyray_runtime.ssh.user import User


class PresentUser(User):
    def __init__(self) -> None:
        kernel = getattr(sys.modules.get("ipykernel.kernelbase"), "Kernel", None)
        if kernel and kernel.initialized():
            takes_input = kernel.instance()._allow_stdin  # Such as nbconvert does not.
        else:
            takes_input = sys.stdin is not None and sys.stdin.isatty()
        self.is_present = takes_input and threading.current_thread() is threading.main_thread()

    def ask(self, question: str, *, secret: bool) -> str | None:
        """A kernel's `getpass` shows a password field, whose text is not saved."""
        if self.is_present:
            with suppress(NotImplementedError, EOFError):
                return getpass.getpass(question) if secret else input(question)
        return None

    def note(self, text: str) -> None:
        print(text, flush=True)


class LineUser(PresentUser):
    """Has one line of a stream for the status, which each new one overwrites."""

    _shown = ""

    def status(self, text: str) -> None:
        if text != self._shown:
            print(f"\r{text:{len(self._shown) or 1}}", end="" if text else "\r", flush=True)
            self._shown = text
