"""`%%remote` and `%remote`."""

import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from humanfriendly import format_size
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from ipyray import session
from ipyray.flags import Flag, ValueType
from ipyray.flags.run import IN_AN_ACTOR, INPUTS, RunOptions
from ipyray.flags.values import VARIABLES, identifier
from ipyray.magics.grammar import Grammar, described
from ipyray.text import quantities
from ipyray.text.cluster_status import table

if TYPE_CHECKING:
    from ipyray.cells.request import Code

_LOCALS = "__ipyray_locals"
_WITH_SETUP = ("setup", "inputs", "files", "dry_run")


def _mapping(text: str) -> list[tuple[str, str]]:
    name, equals, expression = (text[1:-1] if text[0] in "'\"" else text).partition("=")
    if not equals or not expression.strip():
        raise ValueError(f"`{text}` is not of the form x=EXPR")
    return [(identifier(name.strip()), expression.strip())]


def _ranks(value: object) -> list[int]:
    return list(dict.fromkeys(quantities.count(word) for word in quantities.words(value)))


def _trial(value: object) -> object:
    from ipyray.sweeps.trial import Trial

    if not isinstance(value, Trial):
        raise ValueError(f"it takes a trial, as in $sweep.best, not a {type(value).__name__}")
    return value


_MAPPING = ValueType(_mapping, "x=EXPR", "expression")
_ACTOR = ValueType(lambda value: value, "ACTOR", completes="actors")
_TRIAL = ValueType(_trial, "$TRIAL", "variable", "variables")
_FLAGS = [
    *RunOptions.flags("remote"),
    INPUTS,
    Flag("-o --outputs --output", "Bring back only these variables.", VARIABLES),
    Flag("--keep", "Leave these variables on the cluster, as Refs.", VARIABLES),
    Flag("--bg --noblock", "Return at once; NAME is a Job."),
    Flag(
        "--map",
        "Run once for each item; NAME is the list of values. Given twice, they go in step.",
        _MAPPING,
    ),
    Flag("--each-node", "Run once on every node; NAME is the list of values."),
    Flag("--on", "Run in this actor's namespace.", _ACTOR),
    Flag("--ranks", "With --on a group: only these replicas.", ValueType(_ranks, "0,1", "list")),
    Flag("--trial", "Give the cell's tune.* calls the values of this trial.", _TRIAL),
    Flag("--setup", "Run it here, and once in every worker, trial and actor; NAME names it."),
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
        check_flags(grammar, words, given)
        if cell is None and not rest:
            grammar.refuse(
                "it needs an expression, as in `x = %remote f(1)`; a cell takes %%remote"
            )
        code = _code(rest if cell is None else cell, given, local, is_cell=cell is not None)
        if "dry_run" in given:
            return _list_inputs(code, given)
        if "setup" in given:
            from ipyray.api import setups

            name = words[0] if words else setups.DEFAULT_NAME
            return setups.define(name, code, given.get("files", ()))
        return run_code(grammar, code, words[0] if words else "", given, scope)


def check_flags(grammar: Grammar, words: list[str], given: dict[str, Any]) -> None:
    for word in words:
        grammar.checked(identifier, word)
    if not given:
        return
    placed = [flag.key for flag in RunOptions.flags("remote") if flag.key not in IN_AN_ACTOR]
    grammar.exclude(given, "on", (*placed, "map", "each_node"), "the actor's process runs the cell")
    grammar.exclude(given, "each_node", ("map", "node"), "it runs once on every node")
    grammar.exclude(given, "trial", ("on", "map", "each_node"), "it runs once, as that trial did")
    others = [flag.key for flag in _FLAGS if flag.key not in _WITH_SETUP]
    grammar.exclude(given, "setup", others, "it runs wherever the notebook's other work does")
    if "setup" in given and grammar is LINE:
        grammar.refuse("--setup is for a cell: use %%remote --setup, or ipyray.setup(function)")
    if "ranks" in given and "on" not in given:
        grammar.refuse("--ranks needs --on")
    mapped = [name for name, _ in given.get("map", ())]
    if twice := [name for name in mapped if mapped.count(name) > 1]:
        grammar.refuse(f"--map is given twice for `{twice[0]}`")


def _code(text: str, given: dict[str, Any], local: dict[str, Any], *, is_cell: bool) -> "Code":
    from ipyray.cells.request import Code
    from ipyray_runtime.shipping import analyse

    automagic = not given.keys() & {"on", "map", "trial"}
    code = Code.of_cell(text, given.get("inputs", ()), below_magic=is_cell, automagic=automagic)
    if not is_cell and (used := sorted(analyse(code.source).reads & local.keys())):
        # `%remote` inside a function: its locals are no variables of the notebook's.
        wrapped = f"(lambda {', '.join(used)}: ({text}\n))(*{_LOCALS})"
        code = Code.of_cell(wrapped, code.also, below_magic=False)
        return dataclasses.replace(code, hidden={_LOCALS: [local[name] for name in used]})
    return code


def _list_inputs(code: "Code", given: dict[str, Any]) -> None:
    sizes = code.pack(without=dict(given.get("map", ()))).sizes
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


def _in_step(grammar: Grammar, mapped: dict[str, Iterable[object]]) -> Iterable[object]:
    from ipyray.cells.request import MAX_ITEMS

    if len(mapped) < 2:
        return next(iter(mapped.values()), ())
    lists = {name: list(itertools.islice(it, MAX_ITEMS + 1)) for name, it in mapped.items()}
    if len({len(items) for items in lists.values()}) > 1:
        counts = (
            f"`{name}` has {f'{len(items):,}' if len(items) <= MAX_ITEMS else 'too many'}"
            for name, items in lists.items()
        )
        grammar.refuse(
            f"--map: the items go in step, but {' and '.join(counts)}. "
            "For every combination, map over itertools.product."
        )
    return zip(*lists.values(), strict=True)


def run_code(
    grammar: Grammar, code: "Code", name: str, given: dict[str, Any], scope: dict[str, Any]
) -> Any:
    from ipyray.api.actors import target_in
    from ipyray.handles.actor import Actor, remember_interface
    from ipyray.handles.job import Job
    from ipyray.handles.submission import RunTarget, Submission

    current, address = session.current(), None
    if "on" in given:
        actor = given["on"]
        if isinstance(actor, str) and isinstance(scope.get(actor), Actor):
            actor = scope[actor]
        if not isinstance(actor, Actor | str):
            grammar.refuse(f"--on needs an actor, not {type(actor).__name__}")
        connection, address, target = target_in(actor, given.get("ranks", ()))
    else:
        mapped = {it: _items(grammar, text, scope) for it, text in given.get("map", ())}
        items = _in_step(grammar, mapped)
        target = RunTarget(",".join(mapped), items, each_node="each_node" in given)
        connection = current.connection()
    if "trial" in given:
        code, target = given["trial"]._replay().as_remote(code)
    background = "bg" in given
    if background and not name and grammar is CELL:
        name = f"job_{current.origin(connection).cell_number}"
    submission = Submission(
        connection,
        code,
        RunOptions.from_flags("remote", given),
        target,
        name=name,
        background=background,
        only=given.get("outputs", ()),
        keep=given.get("keep", ()),
    )
    if background:
        job = submission.start()
        if not name:
            return job
        if isinstance(earlier := current.namespace.get(name), Job) and not earlier.done():
            print(f"The earlier `{name}` goes on without its name; the side panel can cancel it.")
        current.namespace[name] = job
        return None
    result = submission.wait(name)
    if address and result.endings:
        remember_interface(address, result.endings[0].interface)
    value = result.unwrap()
    if grammar is LINE or not target.many:
        return value
    # A list of Nones is not worth showing, nor are thousands of items that have a name.
    return None if all(item is None for item in value) or (name and target.item_name) else value
