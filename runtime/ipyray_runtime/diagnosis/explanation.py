"""An explanation: a chain from a symptom to its root cause, with evidence and a next step."""

from dataclasses import dataclass
from typing import NamedTuple

_ONLY_IN_WHY = ("before", "also", "since", "last log")


class Step(NamedTuple):
    """One line: `label` is "because", "at", "output", "before", "also", "next" or the like."""

    label: str
    text: str
    evidence: str = ""


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why something failed, or what it is waiting for. `str()` gives what `%why` prints.

    `cause` is one of "crash", "memory", "files", "store", "node", "cluster", "startup",
    "unschedulable", "serialization", "timeout", "exception", "waiting", "silent",
    "asked", "unknown", or "none" when nothing is wrong.
    """

    summary: str
    cause: str = "none"
    error: str = ""
    steps: tuple[Step, ...] = ()
    time: float | None = None

    def __str__(self) -> str:
        return (f"{self.error}: " if self.error else "") + self._text()

    def __repr__(self) -> str:
        return str(self)

    def _text(self) -> str:
        lines = [self.summary]
        for step in self.steps:
            text = step.text.replace("\n", "\n" + " " * 11)
            lines.append(f"  {step.label:<8} {text}" + (step.evidence and f"    {step.evidence}"))
        return "\n".join(lines)


def as_message(explanation: Explanation) -> str:
    """For the raised error: the chain, without the surroundings that only `%why` shows."""
    steps = tuple(step for step in explanation.steps if step.label not in _ONLY_IN_WHY)
    return Explanation(explanation.summary, steps=steps)._text()
