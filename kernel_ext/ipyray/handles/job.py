"""Work that runs in the background."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from ipyray.text import quantities

Result_co = TypeVar("Result_co", covariant=True)


class PartOutcome(NamedTuple):
    """An item's, rank's or node's value, or its exception."""

    part: int
    value: Any
    failed: bool


class Job(ABC, Generic[Result_co]):
    """Work that runs in the background, and outlives the kernel. `await job` gives its result.

    Among the inputs of other remote work it stands for that result, which stays on the cluster.
    The result is freed when the notebook deletes or rebinds the job's last variable.
    """

    @abstractmethod
    def done(self) -> bool:
        """Whether it has ended, in any way."""

    @abstractmethod
    def result(self, timeout: quantities.Duration | None = None) -> Result_co:
        """Wait for the value of the last expression, or raise the job's error.

        A timeout raises RemoteTimeout and an interrupt ends the wait; the job goes on after
        both. A cancelled job raises `concurrent.futures.CancelledError`.
        """

    @abstractmethod
    def results(self, timeout: quantities.Duration | None = None) -> list[Any]:
        """Wait for each item's, rank's or node's value. One that failed gives its exception."""

    def as_completed(
        self,
        timeout: quantities.Duration | None = None,
        *,
        with_index: bool = False,
        return_exceptions: bool = False,
    ) -> Iterator[Any]:
        """Yield each item's, rank's or node's value as it comes, or `(index, value)` pairs.

        If any failed, the job's error is raised after the last value; with `return_exceptions`,
        each exception is yielded in its value's place. `timeout` is for the whole loop.

        >>> for index, score in job.as_completed(with_index=True):
        ...     print(index, score)
        """
        seconds = seconds_of(timeout)

        def values() -> Iterator[Any]:
            failed = False
            for outcome in self._as_they_end(seconds):
                if return_exceptions or not outcome.failed:
                    yield outcome[:2] if with_index else outcome.value
                else:
                    failed = True
            if failed:
                self.result()

        return values()

    @abstractmethod
    def _as_they_end(self, timeout: float | None) -> Iterator[PartOutcome]:
        """Every part once, with those that never ran last."""

    @abstractmethod
    def cancel(self) -> bool:
        """Stop it, and wait until it has stopped. False if it had ended already."""

    def pull(self, timeout: quantities.Duration | None = None) -> None:
        """Wait, then bring the cell's variables and changes into the notebook."""
        self.result(timeout)

    @property
    def state(self) -> str:
        """One of "queued", "running", "done", "failed" and "cancelled"."""
        return "done" if self.done() else "running"

    @property
    def output(self) -> str:
        """What it has printed so far."""
        return ""

    def __await__(self) -> Generator[Any, None, Result_co]:
        async def outcome() -> Result_co:
            pause = 0.001
            while not self.done():
                await asyncio.sleep(pause)
                pause = min(2 * pause, 0.05)
            return self.result()

        return outcome().__await__()


def seconds_of(timeout: quantities.Duration | None) -> float | None:
    """A wait's timeout, which unlike a limit on work may be 0."""
    return None if timeout is None else 0 if timeout == 0 else quantities.duration(timeout)
