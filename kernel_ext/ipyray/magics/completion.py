"""Tab completion of a magic's verbs, flags and names."""

import re
from collections.abc import Iterable

from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)

from ipyray import session
from ipyray.magics import actor, autoremote, cluster, remote, tune, why
from ipyray.magics.grammar import Grammar

_VERBS: dict[str, Iterable[str]] = {
    "%cluster": cluster.VERBS,
    "%actor": actor.VERBS,
    "%autoremote": ("on", "off"),
    "%tune": ("delete",),
}
_GRAMMARS = (
    *(remote.CELL, remote.LINE, actor.CELL, actor.LINE, tune.CELL, tune.LINE),
    *(why.LINE, autoremote.ON, autoremote.LOCAL),
)


@context_matcher(identifier="ipyray.magics")  # type: ignore[untyped-decorator]
def complete(context: CompletionContext) -> SimpleMatcherResult:
    found = re.match(r"\s*(?:[\w, ]+=\s*)?(%%?)(\w+)\s(.*)", context.text_until_cursor)
    offered: Iterable[str] = ()
    typed = ""
    if found:
        *before, typed = re.split(r"[\s,]+", found[3].lstrip())
        offered = _offer(found[1] + found[2], before, typed)
    matches = [SimpleCompletion(word, type="param") for word in offered if word.startswith(typed)]
    return {"completions": matches, "suppress": bool(matches), "matched_fragment": typed}


def _offer(magic: str, before: list[str], typed: str) -> Iterable[str]:
    grammar = _grammar(magic, before)
    if typed.startswith("-") and (grammar or magic == "%cluster"):
        return [*(flag.name for flag in (grammar.flags if grammar else ())), "--help"]
    if magic in _VERBS and not before:
        return [*_VERBS[magic], *(_handles("Sweep") if magic == "%tune" else ())]
    if magic in ("%actor", "%tune"):
        return _handles("Actor" if magic == "%actor" else "Sweep")
    if grammar is None:
        return ()
    last = next((word for word in reversed(before) if word.startswith("-")), "")
    read = next((flag.read for flag in grammar.flags if last in flag.names.split()), None)
    if read and read.completes == "variables":
        return [name for name in session.current().namespace if not name.startswith("_")]
    if read and before[-1] == last:
        choices = read.metavar.split("|") if "|" in read.metavar else []
        return _handles("Actor") if read.completes == "actors" else choices
    return _handles("Actor", "Job", "Ref", "Sweep") if magic == "%why" else ()


def _grammar(magic: str, before: list[str]) -> Grammar | None:
    if magic == "%cluster":
        return cluster.VERBS.get(before[0]) if before else None
    return next((grammar for grammar in _GRAMMARS if grammar.magic == magic), None)


def _handles(*kinds: str) -> list[str]:
    def is_one(value: object) -> bool:
        bases = type(value).__mro__
        return any(
            base.__name__ in kinds and base.__module__.startswith("ipyray") for base in bases
        )

    variables = session.current().namespace.items()
    return [name for name, value in variables if is_one(value) and not name.startswith("_")]
