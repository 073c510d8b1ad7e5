"""Reading a magic's line.

argparse does not fit: `--memory 2 gb`, `-i a, b` and `--map x=range(1, 9)` span several words,
and `$x` must give the object and not its text.
"""

import ast
import functools
import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from IPython.core.error import UsageError

from ipyray.flags import Flag, ValueType
from ipyray.flags.values import nearest
from ipyray.magics.words import Word, expand, split

Read = TypeVar("Read")
Magic = TypeVar("Magic", bound=Callable[..., Any])

HELP = ("-h", "--help")


class HelpWanted(UsageError):
    """The line asks for help. A magic that is `described` prints it, and runs nothing."""

    def __init__(self, grammar: "Grammar") -> None:
        super().__init__(f"{grammar.magic}: help was asked for")
        self.grammar = grammar


class Parsed(NamedTuple):
    words: list[str]
    given: dict[str, Any]  # by each flag's key; only those that were given
    rest: str = ""


class Grammar:
    """One magic's flags, and how many other words it takes. A verb has its own help, `about`."""

    def __init__(
        self, magic: str, flags: Iterable[Flag], *, words: int = 1, about: str = ""
    ) -> None:
        self.magic = magic
        self.about = inspect.cleandoc(about)
        self.flags = list(flags)
        self._words = words
        self._by_name = {name: flag for flag in self.flags for name in flag.names.split()}

    def parse(self, line: str, namespace: dict[str, Any], *, leading: bool = False) -> Parsed:
        """With `leading`, the flags come first and `rest` is the line from the first other word."""
        try:
            return self._parse(line, namespace, leading)
        except UsageError:
            # No magic has it as a flag, so it always ends here, also after another mistake.
            if has_help(line, ["--help"] if leading else HELP):
                raise HelpWanted(self) from None
            raise

    def _parse(self, line: str, namespace: dict[str, Any], leading: bool) -> Parsed:
        pending = split(line)[::-1]
        words: list[str] = []
        given: dict[str, Any] = {}
        while pending:
            word = pending.pop()
            if _is_flag(word.text) and (not leading or self._opens_flag(word.text)):
                self._read_flag(word, pending, line, namespace, given)
            elif leading:
                return Parsed(words, given, line[word.start :])
            elif len(words) < self._words:
                words.append(str(self._expand(word.text, namespace)))
            else:
                flag = self._by_name.get("--" + word.text.partition("=")[0])
                self.refuse(
                    f"unexpected `{word.text}`" + (f"; did you mean {flag.name}?" if flag else "")
                )
        return Parsed(words, given)

    def refuse(self, problem: str) -> NoReturn:
        raise UsageError(f"{self.magic}: {problem}") from None

    def checked(self, check: Callable[[Any], Read], word: str) -> Read:
        try:
            return check(word)
        except ValueError as error:
            self.refuse(str(error))

    def exclude(self, given: Mapping[str, Any], key: str, others: Iterable[str], why: str) -> None:
        """Refuse any of `others` beside `key`."""
        for other in others:
            if key in given and other in given:
                names = {flag.key: flag.name for flag in self.flags}
                self.refuse(f"{names[other]} does not go with {names[key]}: {why}")

    def help(self) -> str:
        lines = []
        for flag in self.flags:
            head = f"{', '.join(flag.names.split())} {flag.read.metavar if flag.read else ''}"
            text = flag.trial_help if self.magic == "%%tune" else ""
            lines += [f"  {head.strip()}", f"      {text or flag.help}"]
        return "\n".join(lines)

    def manual(self, about: str = "") -> str:
        """What -h prints: the text, and then the flags."""
        text = inspect.cleandoc(about) or self.about
        return f"{text}\n\nFlags:\n{self.help()}" if self.flags else text

    def _opens_flag(self, text: str) -> bool:
        # `-x + 1` is an expression.
        return not re.fullmatch(r"-\w.*", text) or text in self._by_name

    def _read_flag(
        self,
        word: Word,
        pending: list[Word],
        line: str,
        namespace: dict[str, Any],
        given: dict[str, Any],
    ) -> None:
        typed, equals, attached = word.text.partition("=")
        flag = self._find(typed)
        if flag.read is None:
            if equals:
                self.refuse(f"{flag.name} takes no value")
            given[flag.key] = True
            return
        if attached:
            pending.append(Word(attached, word.start + len(typed) + 1))
        elif pending and pending[-1].text == "=":
            pending.pop()
        if not pending or (_is_flag(pending[-1].text) and not attached):
            self.refuse(f"{flag.name} needs a value: {flag.name} {flag.read.metavar}")
        try:
            value = flag.read.check(self._take_value(flag.read, pending, line, namespace))
        except ValueError as error:
            self.refuse(f"{flag.name}: {error}")
        if flag.key in given and isinstance(value, list | dict):
            value = given[flag.key] + value if isinstance(value, list) else given[flag.key] | value
        elif flag.key in given and given[flag.key] != value:
            self.refuse(f"{flag.name} is given twice")
        given[flag.key] = value

    def _take_value(
        self, read: ValueType, pending: list[Word], line: str, namespace: dict[str, Any]
    ) -> Any:
        if read.shape == "expression":
            return _take_expression(pending, line)
        text = pending.pop().text
        while read.shape == "list" and pending and not _is_flag(pending[-1].text):
            if not (text.endswith((",", "=")) or pending[-1].text.startswith((",", "="))):
                break
            text += pending.pop().text
        value = self._expand(text, namespace)
        if read.shape == "variable" and isinstance(value, str):
            if value not in namespace:
                raise ValueError(f"there is no variable `{value}`{nearest(value, namespace)}")
            return namespace[value]
        while read.shape == "unit" and pending:
            # `1h 30 min` is right only as a whole.
            ahead = [word.text for word in pending[:-3:-1]]
            longer = {count: " ".join([str(value), *ahead[:count]]) for count in (1, len(ahead))}
            count = next((count for count in longer if _reads(read.check, longer[count])), 0)
            if not count:
                break
            value = longer[count]
            del pending[-count:]
        return value

    def _find(self, typed: str) -> Flag:
        name = _spelt(typed)
        if name not in self._by_name:
            self._refuse_unknown(typed, name)
        return self._by_name[name]

    def _refuse_unknown(self, typed: str, name: str) -> NoReturn:
        bare = {known.lstrip("-"): known for known in self._by_name}
        near = get_close_matches(name.lstrip("-").lower(), bare, n=1, cutoff=0.5)
        if near and not get_close_matches(name.lower(), ["--help"], cutoff=0.8):
            hint = f"did you mean {self._by_name[bare[near[0]]].name}?"
        else:
            hint = f"see {self.magic} --help"
        self.refuse(f"unknown flag {typed}; {hint}")

    def _expand(self, text: str, namespace: dict[str, Any]) -> Any:
        try:
            return expand(text, namespace)
        except Exception as error:
            self.refuse(f"cannot expand {text}: {type(error).__name__}: {error}")


def _spelt(flag: str) -> str:
    # Word processors turn two hyphens into a dash.
    return re.sub("^[\u2013\u2014]-?", "--", flag).replace("_", "-")


def _is_flag(text: str) -> bool:
    return bool(re.match("(--?|[\u2013\u2014]-?)[A-Za-z]", text))


def _reads(read: Callable[[Any], Any], text: str) -> bool:
    try:
        read(text)
    except (ValueError, SyntaxError):
        return False
    return True


def _take_expression(pending: list[Word], line: str) -> str:
    """The longest run of words, up to the next flag, that is Python."""
    run: list[Word] = []
    for word in reversed(pending):
        if run and word.text.startswith("--"):
            break
        run.append(word)
    for length in range(len(run), 0, -1):
        text = line[run[0].start : run[length - 1].end]
        ends_in_flag = re.fullmatch(r"-[a-z]", run[length - 1].text)
        if not ends_in_flag and _reads(ast.parse, text.replace("$", "")):
            del pending[-length:]
            return text
    return pending.pop().text


def described(grammar: Grammar) -> Callable[[Magic], Magic]:
    """Adds the flags to a magic's `?` help, and prints that, or a verb's own, for -h and --help."""

    def add(magic: Magic) -> Magic:
        @functools.wraps(magic)
        def run(*args: Any, **kwargs: Any) -> Any:
            try:
                return magic(*args, **kwargs)
            except HelpWanted as wanted:
                print(wanted.grammar.manual() if wanted.grammar.about else run.__doc__)
                return None

        run.__doc__ = grammar.manual(magic.__doc__ or "")
        return cast(Magic, run)

    return add


def has_help(line: str, spellings: Container[str] = HELP) -> bool:
    return any(_spelt(word.text) in spellings for word in split(line))


def allow_help_alone(lines: list[str]) -> list[str]:
    """An input transformer. IPython refuses a cell magic that has no body, before calling it."""
    found = re.match(r"%%(?:actor|local|remote|tune)\s(.*)", lines[0]) if len(lines) == 1 else None
    return [*lines, "\n"] if found and has_help(found[1]) else lines
