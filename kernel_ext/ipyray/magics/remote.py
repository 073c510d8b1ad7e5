"""`%%remote` and `%remote`."""

import dataclasses
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from ipyray import session
from ipyray.magics.flags import Flag, Grammar, described, identifier, identifiers
from ipyray.magics.run_flags import ENVIRONMENT, INPUTS, NODE, RESOURCES, TIMEOUT, run_options_from
from ipyray.text import quantities

if TYPE_CHECKING:
    from ipyray.cells.request import Code
    from ipyray.cells.running import Spread

_LOCALS = "__ipyray_locals"


def _mapping(text: str) -> tuple[str, str]:
    name, equals, expression = (text[1:-1] if text[0] in "'\"" else text).partition("=")
    if not equals or not expression.strip():
        raise ValueError(f"`{text}` is not of the form x=EXPR")
    return identifier(name.strip()), expression.strip()


def _ranks(value: object) -> list[int]:
    return list(dict.fromkeys(quantities.count(word) for word in quantities.words(value)))


_FLAGS = [
    *RESOURCES,
    INPUTS,
    Flag("-o --outputs --output", "Bring back only these variables.", identifiers, "a,b", "list"),
    Flag("--keep", "Leave these variables on the cluster, as Refs.", identifiers, "a,b", "list"),
    Flag("--bg --noblock", "Return at once; NAME is a Job."),
    Flag(
        "--map",
        "Run once for each item; NAME is the list of values.",
        _mapping,
        "x=EXPR",
        "expression",
    ),
    Flag("--each-node", "Run once on every node; NAME is the list of values."),
    Flag("--on", "Run in this actor's namespace.", lambda value: value, "ACTOR"),
    Flag("--ranks", "With --on a group: only these replicas.", _ranks, "0,1", "list"),
    NODE,
    TIMEOUT,
    Flag(
        "--retries --max-retries", "Run again this often if the worker dies.", quantities.count, "N"
    ),
    Flag("--isolate", "Run in a new process."),
    *ENVIRONMENT,
    Flag("--dry-run", "List the inputs and their sizes, and run nothing."),
]
CELL = Grammar("%%remote", _FLAGS)
LINE = Grammar("%remote", _FLAGS)


@magics_class
class RemoteMagics(Magics):
    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    @described(CELL)
    def remote(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Any:
        """Run a cell on the cluster, as if it were local.

            %%remote [NAME] [flags]
            x = %remote [flags] EXPRESSION

        The variables that the cell needs are sent, and what it assigns or changes comes back.
        NAME also receives the value of the last expression. For example:

            %%remote accuracy --cpus 2
            model.fit(X_train, y_train)
            model.score(X_test, y_test)
        """
        namespace = session.current().namespace
        local = {} if local_ns is None or local_ns is namespace else local_ns
        scope = {**namespace, **local} if local else namespace
        grammar = LINE if cell is None else CELL
        words, given, rest = grammar.parse(line, scope, leading=cell is None)
        _check(grammar, words, given)
        if cell is None and not rest:
            grammar.refuse(
                "it needs an expression, as in `x = %remote f(1)`; a cell takes %%remote"
            )
        code = _code(rest if cell is None else cell, given, local, is_cell=cell is not None)
        if "dry_run" in given:
            return _list_inputs(code, given)
        return _run(grammar, code, words[0] if words else "", given, scope)


def _check(grammar: Grammar, words: list[str], given: dict[str, Any]) -> None:
    placed = ("cpus", "gpus", "memory", "resources", "node", "isolate", "pip", "env", "retries")
    grammar.exclude(given, "on", (*placed, "map", "each_node"), "the actor's process runs the cell")
    grammar.exclude(given, "each_node", ("map", "node"), "it runs once on every node")
    if "ranks" in given and "on" not in given:
        grammar.refuse("--ranks needs --on")
    try:
        for word in words:
            identifier(word)
    except ValueError as error:
        grammar.refuse(str(error))


def _code(text: str, given: dict[str, Any], local: dict[str, Any], *, is_cell: bool) -> "Code":
    from ipyray.cells.request import Code
    from ipyray_runtime.shipping import analyse

    automagic = not given.keys() & {"on", "map"}
    code = Code.of_cell(text, given.get("inputs", ()), below_magic=is_cell, automagic=automagic)
    if not is_cell and (used := sorted(analyse(code.source).reads & local.keys())):
        # `%remote` inside a function: its locals are no variables of the notebook's.
        wrapped = f"(lambda {', '.join(used)}: ({text}\n))(*{_LOCALS})"
        code = Code.of_cell(wrapped, code.also, below_magic=False)
        return dataclasses.replace(code, hidden={_LOCALS: [local[name] for name in used]})
    return code


def _list_inputs(code: "Code", given: dict[str, Any]) -> None:
    from humanfriendly import format_size

    from ipyray.text.cluster_status import table

    sizes = code.pack(without=given.get("map", ())[:1]).sizes
    rows = [
        (name, format_size(sizes[name])) for name in sorted(sizes, key=lambda name: -sizes[name])
    ]
    print(table(["input", "size"], rows) or "The cell needs no inputs.")


def _items(grammar: Grammar, expression: str, scope: dict[str, Any]) -> Iterable[object]:
    # `{items}` expands, but `{1, 2}` is a set.
    code = expression.strip("{}") if re.fullmatch(r"{[\w.]+}", expression) else expression
    # A `$` outside quotes is no Python, and can only mark a variable.
    code = re.sub(r"""('[^']*'|"[^"]*")|\$""", r"\1", code)
    try:
        items: Iterable[object] = iter(eval(code, scope))
    except Exception as error:
        grammar.refuse(f"--map: {expression} gives no items: {type(error).__name__}: {error}")
    return items


def _run(
    grammar: Grammar, code: "Code", name: str, given: dict[str, Any], scope: dict[str, Any]
) -> Any:
    from ipyray.api.actors import spread_on
    from ipyray.cells.running import Dispatch, Spread
    from ipyray.handles.actor import Actor, learn
    from ipyray.handles.job import Job

    current, address = session.current(), None
    if "on" in given:
        target = given["on"]
        if isinstance(target, str) and isinstance(scope.get(target), Actor):
            target = scope[target]
        if not isinstance(target, Actor | str):
            grammar.refuse(f"--on needs an actor, not {type(target).__name__}")
        connection, address, spread = spread_on(target, given.get("ranks", ()))
    else:
        item_name, expression = given.get("map", ("", ""))
        items = _items(grammar, expression, scope) if item_name else ()
        spread = Spread(item_name, items, each_node="each_node" in given)
        connection = current.connection()
    background = "bg" in given
    if background and not name and grammar is CELL:
        name = f"job_{current.origin(connection).cell_number}"
    dispatch = Dispatch(
        connection,
        code,
        run_options_from(given),
        spread,
        name=name,
        background=background,
        only=given.get("outputs", ()),
        keep=given.get("keep", ()),
    )
    if background:
        job = dispatch.start()
        if not name:
            return job
        if isinstance(earlier := current.namespace.get(name), Job) and not earlier.done():
            print(f"The earlier `{name}` goes on without its name; the side panel can cancel it.")
        current.namespace[name] = job
        return None
    outcome = dispatch.wait()
    if address and outcome.endings:
        learn(address, outcome.endings[0].interface)
    if name and (outcome.error is None or (spread.many and outcome.endings)):
        current.namespace[name] = outcome.value
    value = outcome.unwrap()
    return value if _is_worth_showing(value, spread, name, grammar) else None


def _is_worth_showing(value: Any, spread: "Spread", name: str, grammar: Grammar) -> bool:
    """A list of Nones is not, nor thousands of items that have a name."""
    if grammar is LINE or not spread.many:
        return True
    return any(item is not None for item in value) and not (name and spread.item_name)
