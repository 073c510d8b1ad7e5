"""A Slurm allocation as its gateway knows it: when it ends, and when it is given back unused."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from humanfriendly import format_timespan

from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.protocol.rows import AllocationRow

IDLE_SECONDS = 30 * 60
_IDLE_WARNING_SECONDS = 5 * 60
_NAMED = 10


@dataclass
class Allocation:
    """`job` is empty on any other cluster. The job's own process keeps the rest up to date."""

    job: str = ""
    ends: float = 0.0
    warning: str = ""  # its first sentence stays the same for as long as its cause does
    _warn_before: float = 0.0
    _idle_timeout: float | None = None
    _last_work: float = 0.0

    async def note(
        self, job: str, ends: float, warn_before: float, idle_timeout: float | None
    ) -> None:
        self._last_work = self._last_work if self.job else now()
        self.job, self.ends = job, ends
        self._warn_before, self._idle_timeout = warn_before, idle_timeout

    def row(self) -> AllocationRow | None:
        return {"job": self.job, "ends": self.ends, "warning": self.warning} if self.job else None

    def check(self, last_work: float, at_stake: Sequence[str], has_unread: bool) -> str:
        """Updates the warning. Returns why the allocation is to be given back, if it is."""
        self._last_work = max(self._last_work, last_work)
        limit, idle = self._idle_timeout or IDLE_SECONDS, now() - self._last_work
        notice = min(_IDLE_WARNING_SECONDS, limit / 2)
        is_held = has_unread and self._idle_timeout is None
        if idle > limit and not is_held:
            return f"no work ran for {format_timespan(limit)}, so job {self.job} was given back"
        if self.ends - time.time() < self._warn_before:
            self.warning = (
                f"Slurm job {self.job} reaches its time limit within "
                f"{format_timespan(round(self._warn_before))}. Sweeps pause before that."
                + _losses(at_stake)
            )
        elif idle > limit - notice:
            self.warning = (
                f"Slurm job {self.job} is idle, and is given back within {format_timespan(notice)}."
                f" Any remote cell keeps it{', and so does an unread result' * is_held}."
                + _losses(at_stake)
            )
        else:
            self.warning = ""
        return ""


def _losses(titles: Sequence[str]) -> str:
    more = f" and {len(titles) - _NAMED} more" if len(titles) > _NAMED else ""
    return f" Lost with it: {', '.join(titles[:_NAMED])}{more}." if titles else ""
