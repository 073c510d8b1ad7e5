"""`%%tune` and `%tune`."""

from typing import TYPE_CHECKING, Any

from humanfriendly import format_size
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.flags import Flag
from ipyray.flags.run import INPUTS, RunOptions
from ipyray.flags.values import POSITIVE, identifier, nearest
from ipyray.magics.grammar import Grammar, HelpWanted, described, has_help
from ipyray.magics.verbs import TUNE_DELETE
from ipyray.sweeps import tuner_cells
from ipyray.sweeps.options import Options
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.sweeps import tune

if TYPE_CHECKING:
    from ipyray.cells.request import Code

_BACKGROUND = Flag("--bg --noblock", "Return at once.")
CELL = Grammar("%%tune", [*Options.flags("tune"), _BACKGROUND, *RunOptions.flags("tune"), INPUTS])
LINE = Grammar("%tune", [Flag("--run", "With delete: only this run.", POSITIVE)], words=2)
DELETE = Grammar("%tune delete", LINE.flags, about=TUNE_DELETE)


@magics_class
class TuneMagics(Magics):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        # For helpers that report, and for space dicts. `%who` does not list it.
        if "tune" not in shell.user_ns:
            shell.push({"tune": tune}, interactive=False)

    @no_var_expand
    @line_cell_magic
    @described(CELL)
    def tune(self, line: str, cell: str | None = None) -> Any:
        """Run a cell once for each config of a search, or list or delete the runs.

            %%tune NAME --mode min|max [flags]
            %tune [NAME]
            %tune delete NAME [--run N]

        Each `tune.*` range in the cell is a dimension, and NAME becomes the Sweep. For example:

            %%tune sweep --metric accuracy --mode max --samples 40 --scheduler asha --keep model
            model = MLPClassifier(alpha=tune.loguniform(1e-6, 1e-1))
            for epoch in range(30):
                model.partial_fit(X_train, y_train, classes=classes)
                tune.report(accuracy=model.score(X_test, y_test))
        """
        namespace = session.current().namespace
        if cell is None:
            return _list_or_delete(line, namespace)
        from ipyray.cells.request import Code

        words, given, _ = CELL.parse(line, namespace)
        code = Code.of_cell(cell, given.get("inputs", ()))
        _run(code, _options(words, given, code, namespace), given, namespace)
        return None


def _list_or_delete(line: str, namespace: dict[str, Any]) -> Any:
    from ipyray.session import renaming
    from ipyray.sweeps.stored import delete_sweep, listing

    deletes = line.split()[:1] == ["delete"]
    if has_help(line):
        raise HelpWanted(DELETE if deletes else LINE)
    if "--" in line and not deletes:
        LINE.refuse("it lists the runs. A sweep is a cell whose first line is %%tune NAME ...")
    words, given, _ = LINE.parse(line, namespace)
    if words[1:] or given:
        if words[0] != "delete" or not words[1:]:
            LINE.refuse("it takes a NAME to list, or `delete NAME`")
        freed = delete_sweep(words[1], given.get("run"))
        which = f"run {given['run']}" if given else "every run"
        print(f"Deleted {which} of `{words[1]}`: {format_size(freed)}.")
        return None
    runs = listing(*words)
    if runs.empty:
        name = words[0] if words else None
        advice = renaming.about(name, session.current().notebook)
        print(f"This notebook has no sweep{f' called `{name}`' if name else 's yet'}.{advice}")
        return None
    return runs


def _options(
    words: list[str], given: dict[str, Any], code: "Code", namespace: dict[str, Any]
) -> Options:
    from ipyray.sweeps import rollout_cells
    from ipyray_runtime.shipping import analyse

    if not words:
        CELL.refuse("it needs a name, as in `%%tune sweep --metric loss --mode min`")
    name = CELL.checked(identifier, words[0])
    CELL.exclude(given, "resume", ["fresh"], "one continues the last run, the other starts anew")
    options = Options.from_flags("tune", given, name=name)
    for key in given if options.tuner else ():
        if advice := tuner_cells.IN_PLACE_OF.get(key):
            CELL.refuse(f"Ray Tune cannot honour --{key.rstrip('_')} in a --tuner cell: {advice}")
    CELL.exclude(given, "resume", ["from_"], "only a new run can inherit trials")
    if options.resume:
        return options
    options = rollout_cells.completed(options, code.source, namespace)
    if options.mode is None and not options.tuner:
        better = f"a lower or a higher {options.metric or 'score'} is better"
        CELL.refuse(f"say whether {better}, with --mode min or --mode max")
    CELL.checked(lambda _: options.objectives(), name)
    cell = analyse(code.source)
    if name == "tune":
        CELL.refuse("`tune` is the name through which trials report; call the sweep something else")
    known = {*cell.assigns, *cell.reads, *cell.mentions, *code.also}
    # A function's dict can hold a kept value, and then the cell need not name it.
    for kept in options.keep or ():
        if kept not in known and options.space is None and kept not in code.source:
            CELL.refuse(f"--keep: the cell has no variable `{kept}`{nearest(kept, known)}")
    return options


def _run(code: "Code", options: Options, given: dict[str, Any], namespace: dict[str, Any]) -> None:
    from ipyray.sweeps import remote, waiting
    from ipyray.sweeps.inheriting import CannotInherit
    from ipyray.sweeps.launch import launch
    from ipyray.widgets import LiveSweep, sweep_view

    run_options = RunOptions.from_flags("tune", given)
    try:
        sweep = namespace[options.name] = launch(code, options, run_options)
    except CannotInherit as error:
        CELL.refuse(str(error))
    view = sweep_view(LiveSweep(session.current().connection().client, sweep._source.id))
    saved = None

    def show_anew() -> None:
        nonlocal view
        view.finalise(sweep._saved())
        view = sweep_view(LiveSweep(session.current().connection().client, sweep._source.id))
        view.show()

    try:
        with waiting.pausing_on_interrupt(sweep._source):
            view.show()
        if "bg" not in given:
            waiting.wait(sweep._source, as_cell=True, moved=show_anew)
            saved = None if remote.existing_client() else sweep._saved()
    except ClusterLost:
        saved = sweep._saved(cut_off=True)
        raise
    finally:
        if "bg" not in given:
            view.finalise(saved)
