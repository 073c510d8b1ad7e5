"""An explanation: a chain from a symptom to its root cause, with evidence and a next step."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_ONLY_IN_WHY = ("before", "also", "since", "last log")
_STEP = re.compile(r"^  (\S.{7}) (.*(?:\n {11}.*)*)", re.MULTILINE)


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
    "gpu memory", "gpu assert", "asked", "unknown", or "none" when nothing is wrong.
    """

    summary: str
    cause: str = "none"
    error: str = ""
    steps: tuple[Step, ...] = ()
    time: float | None = None

    def __repr__(self) -> str:
        return (f"{self.error}: " if self.error else "") + _text(self.summary, self.steps)


def _text(summary: str, steps: Iterable[Step]) -> str:
    lines = [summary]
    for step in steps:
        text = step.text.replace("\n", "\n" + " " * 11)
        lines.append(f"  {step.label:<8} {text}" + (step.evidence and f"    {step.evidence}"))
    return "\n".join(lines)


def as_message(explanation: Explanation) -> str:
    """For the raised error: the chain, without the node survey that only `%why` shows."""
    steps = (step for step in explanation.steps if step.label not in _ONLY_IN_WHY)
    return _text(explanation.summary, steps)


def steps_of_message(message: str) -> tuple[Step, ...]:
    """The reverse of `as_message`. Any other message's later lines are taken as its cause."""
    rest = message.partition("\n")[2]
    if _STEP.sub("", rest).strip():
        return (Step("because", "\n".join(line.strip() for line in rest.splitlines())),)
    steps = _STEP.findall(rest)
    return tuple(Step(label.strip(), text.replace("\n" + " " * 11, "\n")) for label, text in steps)
