"""Splitting a magic's line into words, and expanding `$x` and `{expr}` in one."""

import re
from typing import Any, NamedTuple

_QUOTES = {"'": "'", '"': '"', "\u2018": "\u2019", "\u201c": "\u201d"}
_VARIABLE = r"\$([A-Za-z_][\w.]*\w|[A-Za-z_])"


class Word(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def split(line: str) -> list[Word]:
    """Spaces split, but not inside quotes or brackets. A `#` that begins a word ends the line."""
    words, start, depth, closing = [], None, 0, ""
    for index, character in enumerate(line):
        if start is None and character == "#":
            break
        if character.isspace() and not depth and not closing:
            if start is not None:
                words.append(Word(line[start:index], start))
            start = None
            continue
        start = index if start is None else start
        if closing:
            closing = "" if character == closing else closing
        elif character in _QUOTES:
            closing = _QUOTES[character]
        else:
            depth = max(0, depth + (character in "([{") - (character in ")]}"))
    return words + ([] if start is None else [Word(line[start:].rstrip(), start)])


def expand(text: str, namespace: dict[str, Any]) -> Any:
    """A word that is all `$x` or `{expr}` gives the object. In a longer one they give text.

    What they give is never read again as flags or quotes. Single quotes stop the expansion.
    """
    if whole := re.fullmatch(_VARIABLE, text):
        return eval(whole[1], namespace)
    if text.startswith("{") and text.endswith("}") and not re.search(r"}[^{}]*{", text):
        # Ray's command line takes resources as a dict.
        is_dict = re.match(r"{\s*['\"].*['\"]\s*:", text)
        return eval(text if is_dict else text[1:-1].strip(), namespace)

    def substitute(found: re.Match[str]) -> str:
        if found["literal"] is not None:
            return found["literal"]
        if found["quoted"] is not None:
            return re.sub(inner, substitute_inner, found["quoted"])
        return substitute_inner(found)

    def substitute_inner(found: re.Match[str]) -> str:
        code = found["name"] or found["code"]
        return "$" if code is None else str(eval(code.strip(), namespace))

    inner = r"\$\$|\$(?P<name>[A-Za-z_]\w*)|\$?{(?P<code>[^{}]+)}"
    quoted = (
        "['\u2018](?P<literal>[^'\u2019]*)['\u2019]|[\"\u201c](?P<quoted>[^\"\u201d]*)[\"\u201d]"
    )
    return re.sub(f"{quoted}|{inner}", substitute, text)
