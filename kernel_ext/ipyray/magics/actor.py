"""`%%actor` and `%actor`."""

from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.flags.run import INPUTS, ActorOptions, RunOptions
from ipyray.flags.values import identifier, one_of
from ipyray.magics.grammar import Grammar, HelpWanted, described, has_help
from ipyray.magics.verbs import ACTOR
from ipyray.text.cluster_status import table
from ipyray_runtime.protocol import actions

VERBS = ("list", "kill", "restart", "logs")
CELL = Grammar("%%actor", [*ActorOptions.flags("actor"), *RunOptions.flags("actor"), INPUTS])
LINE = Grammar("%actor", [], words=2)
VERB_GRAMMARS = {verb: Grammar(f"%actor {verb}", [], about=ACTOR[verb]) for verb in VERBS}


@magics_class
class ActorMagics(Magics):
    @no_var_expand
    @line_cell_magic
    @described(CELL)
    def actor(self, line: str, cell: str | None = None) -> None:
        """Run a cell once, in a process that stays alive.

            %%actor NAME [flags]
            %actor [list]
            %actor kill|restart|logs NAME

        NAME becomes a handle to the object that the cell ends with: a last expression, an
        instance of a last class, or else the cell's own functions and variables. For example:

            %%actor counter
            class Counter:
                total = 0
                def add(self, n):
                    self.total += n

        Then `counter.add(2)` waits, `counter.add.remote(2)` gives a Job, and `counter.total`
        reads a copy.
        """
        if cell is None:
            _manage(line)
        else:
            _define(line, cell)


def _define(line: str, cell: str) -> None:
    namespace = session.current().namespace
    words, given, _ = CELL.parse(line, namespace)
    if not words:
        CELL.refuse("it needs a name for the handle, as in `%%actor counter`")
    name = CELL.checked(identifier, words[0])

    from ipyray.api.actors import define
    from ipyray.cells.request import Code

    code = Code.of_cell(cell, given.get("inputs", ()))
    run_options = RunOptions.from_flags("actor", given)
    namespace[name] = define(name, code, run_options, ActorOptions.from_flags("actor", given))


def _manage(line: str) -> None:
    current = session.current()
    typed = line.lower().split()
    if has_help(line) or typed[:1] == ["help"]:
        raise HelpWanted(next((VERB_GRAMMARS[word] for word in typed if word in VERBS), LINE))
    words, _, _ = LINE.parse(line, current.namespace)
    verb = LINE.checked(lambda word: one_of(word, *VERBS), words[0]) if words else "list"
    if (verb == "list") != (len(words) < 2):
        LINE.refuse("`list` takes no name" if verb == "list" else f"`{verb}` needs an actor's name")

    from ipyray.api import actors
    from ipyray.handles.actor import Actor

    if verb == "list":
        connection = current.connection()
        rows = connection.client.act(actions.list_actors(notebook=connection.notebook))
        heads = list(rows[0]) if rows else []
        print(table(heads, [list(row.values()) for row in rows]) or "This notebook has no actors.")
        return
    name = words[1]
    variable = current.namespace.get(name)
    actor = variable if isinstance(variable, Actor) else name
    if verb == "kill":
        actors.kill_actor(actor)
        print(f"Killed `{name}`.")
    elif verb == "restart":
        actors.restart_actor(actor)
        print(f"Restarted `{name}`; its state was reset.")
    else:
        print(actors.actor_logs(actor).rstrip("\n") or f"`{name}` has printed nothing.")
