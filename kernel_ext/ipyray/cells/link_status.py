"""What a cell says of its link: a transfer's rate and time left, and that the link is down."""

import collections
import contextlib
import time
from collections.abc import Iterator

from humanfriendly import format_size

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.session.asking import PresentUser
from ipyray_runtime.client import observer

# The rate is that of this much of the past.
_RATE_SECONDS = 10.0
# At first the count leaps: buffers fill, and what an earlier upload left is skipped.
_SETTLING_SECONDS = 1.0


class Meter:
    """One transfer's figures."""

    def __init__(self, began: float) -> None:
        self.began = began
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def describe(self, moment: float, done: int, total: int) -> str:
        samples, text = self._samples, f"{format_size(done)} of {format_size(total)}"
        if moment - self.began >= _SETTLING_SECONDS:
            samples.append((moment, done))
        while len(samples) > 2 and moment - samples[0][0] > _RATE_SECONDS:
            samples.popleft()
        if not samples or moment <= samples[0][0] or done <= samples[0][1]:
            return text
        rate = (done - samples[0][1]) / (moment - samples[0][0])
        return f"{text}, {format_size(round(rate))}/s, {as_clock((total - done) / rate)} left"


class LinkStatus(observer.CallObserver):
    """Keeps a cell's status line, and lets its calls wait for the grace time."""

    def __init__(self, output: CellOutput) -> None:
        self._settings = session.current().settings
        self.outage = ""  # the line, while the link is down
        self._output, self.user = output, PresentUser()
        self._meter: Meter | None = None
        self._down_since = 0.0
        self._shown = False

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        self.grace, self.user = self._settings.grace_seconds, PresentUser()
        try:
            with observer.observed_by(self):
                yield
        finally:
            self.link_is_up()

    def link_is_down(self, words: str) -> None:
        self._down_since = self._down_since if self.outage else time.monotonic()
        waited = as_clock(time.monotonic() - self._down_since)
        self.outage = f"{words}; waiting for it ({waited} of {as_clock(self.grace)})"
        self._show(self.outage)

    def link_is_up(self) -> None:
        self.outage, self._meter = "", None
        if self._shown:  # otherwise the line is another's, such as a map's bar
            self._shown = False
            self._output.clear_status()

    def moved(self, done: int, total: int, *, sending: bool) -> None:
        self.show_transfer("uploading" if sending else "fetching", done, total)
        if done == total:
            self.link_is_up()

    def show_transfer(self, doing: str, done: int, total: int) -> None:
        moment = time.monotonic()
        meter = self._meter = self._meter or Meter(moment)
        figures = meter.describe(moment, done, total)
        if moment - meter.began >= self._settings.status_after:
            self._show(f"{doing}: {figures}", done / total)

    def _show(self, text: str, fraction: float | None = None) -> None:
        self._shown = True
        self._output.status(text, fraction)


def as_clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )
