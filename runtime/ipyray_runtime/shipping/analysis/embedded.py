"""Python that hides in strings: the arguments of magics, shell commands and `eval`."""

import ast
import re
import string
import sys
from collections.abc import Collection

from ipyray_runtime.log import suppress

_WORD = re.compile(r"[^\W\d]\w*")
_MAX_TEXT = 10_000
# Functions that look up the names in a string among their caller's variables.
_EVALUATORS = frozenset({"eval", "exec", "globals", "evaluate", "bmat", "from_formula"})
# DuckDB and polars look for a query's tables there too.
SQL_RUNNERS = frozenset({"sql", "query", "execute", "from_query", "table", "SQLContext"})
_TABLES = re.compile(
    r"""\b(?:from|join|using|describe|summarize|(?:un)?pivot)[\s(]+
    ((?:"?\w+"?(?:\s+(?:as\s+)?\w+)?\s*,\s*){0,50}"?\w+)""",
    re.IGNORECASE | re.VERBOSE,
)
_RUN_PYTHON = frozenset({"time", "timeit", "prun", "capture", "debug", "remote", "memit", "lprun"})
# The others run their code in a scope of its own, or may not run it.
_RUN_IN_PLACE = frozenset({"time", "capture"})
LIST_VARIABLES = frozenset({"who", "whos", "who_ls"})
_NAME_VARIABLES = frozenset({"pinfo", "pinfo2", "pdoc", "pdef", "psource", "xdel", "store", "page"})


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text)) if len(text) <= _MAX_TEXT else set()


def tables_in(sql: str) -> set[str]:
    """The names that a query may take from the variables."""
    lists = (match[1] for match in _TABLES.finditer(re.sub(r"--.*", "", sql)))
    found = {_WORD.search(table) for tables in lists for table in tables.split(",")}
    return {word[0] for word in found if word} | ({sql} if sql.isidentifier() else set())


def runs_sql(called: Collection[str]) -> bool:
    """sqlite3 and SQLAlchemy have an `execute` too, and look up no variables."""
    if "duckdb" in sys.modules or "duckdb" in called:
        return not SQL_RUNNERS.isdisjoint(called)
    return "sql" in called or "SQLContext" in called


def names_in_strings(strings: Collection[str], called: Collection[str]) -> set[str]:
    """The variables that string constants may name, in code that mentions the `called` names."""
    if not _EVALUATORS.isdisjoint(called):
        return set().union(*map(words_in, strings))
    found = set().union(*map(tables_in, strings)) if runs_sql(called) else set()
    if "query" in called:  # pandas: df.query("size > @limit")
        found |= {word for text in strings for word in re.findall(r"@(\w+)", text)}
    return found


def parse(source: str | bytes) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


def expansions(line: str) -> list[ast.Module]:
    """The expressions of `$x` and `{x}` in a magic's line or a shell command."""
    sources = re.findall(r"(?<!\$)\$([^\W\d][\w.]*)", line)
    with suppress(ValueError):
        for _, field, specification, _ in string.Formatter().parse(line):
            if field:  # a colon inside the braces is a slice or a format
                sources += [field, f"{field}:{specification}"] if specification else [field]
    return [tree for source in sources if (tree := parse(source.strip().rstrip(".")))]


def magic_code(name: str, line: str, body: str = "") -> tuple[list[ast.Module], bool]:
    """The Python that a magic runs, and whether its assignments reach the namespace."""
    if name in _NAME_VARIABLES:
        return [tree for word in line.split() if (tree := parse(word))], False
    if name not in _RUN_PYTHON:
        return [], False
    trees = [] if name == "capture" else _after_options(line)
    if body:
        from IPython.core.inputtransformer2 import TransformerManager

        trees += filter(None, [parse(TransformerManager().transform_cell(body))])
    return trees, name in _RUN_IN_PLACE


def _after_options(line: str) -> list[ast.Module]:
    """The statement in a line such as `-n 3 -o f(x)`: the longest end of it that parses."""
    if not line.lstrip().startswith("-") and (tree := parse(line.strip())):
        return [tree]
    starts = [word.start() for word in re.finditer(r"(?<!\S)[^\s-]", line)]
    trees = [tree for start in starts[:16] if (tree := parse(line[start:]))]
    return trees[:1]
