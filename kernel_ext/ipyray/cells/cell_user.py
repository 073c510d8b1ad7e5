"""Shows under a cell what ipyray does on other machines."""

import contextlib
from collections.abc import Iterator

from ipyray.cells.output import CellOutput
from ipyray.session.asking import PresentUser


class _CellUser(PresentUser):
    def __init__(self, output: CellOutput) -> None:
        super().__init__()
        self._output = output

    def status(self, text: str) -> None:
        self._output.status(text)

    def note(self, text: str) -> None:
        self._output.note(text)


@contextlib.contextmanager
def cell_user() -> Iterator[PresentUser]:
    with contextlib.closing(CellOutput()) as output:
        try:
            yield _CellUser(output)
        finally:
            output.clear_status()
