"""`%%tune` and `%tune`."""

import dataclasses
import importlib
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from ipyray import session
from ipyray.magics import run_flags
from ipyray.magics.flags import Flag, Grammar, described, identifier, identifiers, nearest
from ipyray.sweeps import options as read
from ipyray.sweeps.options import Options
from ipyray.text import quantities

if TYPE_CHECKING:
    from ipyray.cells.request import Code


def _space(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        variables = session.current().namespace
        if value not in variables:
            raise ValueError(f"there is no variable `{value}`{nearest(value, variables)}")
        value = variables[value]
    return read.space(value)


CELL = Grammar(
    "%%tune",
    [
        Flag("--metric", "The reported key that scores a trial.", read.metric, "KEY"),
        Flag("--mode", "Whether a lower or a higher score is better.", read.mode, "min|max"),
        Flag(
            "--samples --num-samples", "Configs to draw, or repeats of a grid.", read.samples, "N"
        ),
        Flag("--space --param-space", "A Ray Tune dict; the cell gets `config`.", _space, "DICT"),
        Flag("--search --search-alg", "Or an Optuna $sampler.", read.search, "random|tpe"),
        Flag("--scheduler", "Or an Optuna $pruner.", read.scheduler, "asha|hyperband|median"),
        Flag(
            "--concurrency --max-concurrent-trials",
            "Most trials at once; by default as many as fit.",
            quantities.positive_count,
            "N",
        ),
        Flag("--seed", "Makes the search repeatable.", read.seed, "N"),
        Flag("--seeds", "Run each config with `seed` = 0 to N-1.", read.seeds, "N"),
        Flag("--timeout", "Fail a trial after this long.", quantities.duration, "T", "unit"),
        Flag(
            "--budget --time-budget-s",
            "Stop the sweep after this long.",
            quantities.duration,
            "T",
            "unit",
        ),
        Flag(
            "--retries --max-failures",
            "Further attempts at a trial that raises or dies. By default 2, after a death only.",
            quantities.count,
            "N",
        ),
        Flag("--stop", "A trial is done once it reports this.", read.stop, "key=value", "list"),
        Flag("--keep", "Variables to store from the best trials.", identifiers, "a,b", "list"),
        Flag("--tuner", "The cell ends in a ray.tune.Tuner, which Ray Tune itself runs."),
        Flag("--bg --noblock", "Return at once."),
        Flag("--resume", "Continue the last run, with the code and inputs that it had."),
        Flag("--fresh", "Start a new run although nothing has changed."),
        Flag("--isolate", "Give each trial a new process."),
        run_flags.INPUTS,
        *run_flags.RESOURCES,
        *run_flags.ENVIRONMENT,
    ],
)
LINE = Grammar("%tune", [])


@magics_class
class TuneMagics(Magics):
    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        # For helpers that report, and for space dicts. `%who` does not list it.
        if "tune" not in shell.user_ns:
            module = importlib.import_module("ipyray_runtime.sweeps.tune")
            shell.push({"tune": module}, interactive=False)

    @no_var_expand
    @line_cell_magic
    @described(CELL)
    def tune(self, line: str, cell: str | None = None) -> Any:
        """Run a cell once for each config of a search, or list the sweeps that have run.

            %%tune NAME --mode min|max [flags]
            %tune [NAME]

        Each `tune.*` range in the cell is a dimension, and NAME becomes the Sweep. For example:

            %%tune sweep --metric accuracy --mode max --samples 40 --scheduler asha --keep model
            model = MLPClassifier(alpha=tune.loguniform(1e-6, 1e-1))
            for epoch in range(30):
                model.partial_fit(X_train, y_train, classes=classes)
                tune.report(accuracy=model.score(X_test, y_test))
        """
        namespace = session.current().namespace
        if cell is None:
            return _list_runs(line, namespace)
        from ipyray.cells.request import Code

        words, given, _ = CELL.parse(line, namespace)
        code = Code.of_cell(cell, given.get("inputs", ()))
        _run(code, _options(words, given, code, namespace), given, namespace)
        return None


def _list_runs(line: str, namespace: dict[str, Any]) -> Any:
    from ipyray.sweeps.stored import listing

    if "--" in line:
        LINE.refuse("it lists the runs. A sweep is a cell whose first line is %%tune NAME ...")
    words = LINE.parse(line, namespace).words
    runs = listing(*words)
    if runs.empty:
        print("This notebook has no sweep" + (f" called `{words[0]}`." if words else "s yet."))
        return None
    return runs


def _options(
    words: list[str], given: dict[str, Any], code: "Code", namespace: dict[str, Any]
) -> Options:
    from ipyray.sweeps import rollout_cells, tuner_cells
    from ipyray_runtime.shipping import analyse

    if not words:
        CELL.refuse("it needs a name, as in `%%tune sweep --metric loss --mode min`")
    try:
        name = identifier(words[0])
    except ValueError as error:
        CELL.refuse(str(error))
    CELL.exclude(given, "resume", ["fresh"], "one continues the last run, the other starts anew")
    keys = {field.name for field in dataclasses.fields(Options)}
    options = Options(name, **{key: value for key, value in given.items() if key in keys})
    if options.tuner:
        tuner_cells.check(given)
    if options.resume:
        return options
    options = rollout_cells.completed(options, code.source, namespace)
    if options.mode is None and not options.tuner:
        better = f"a lower or a higher {options.metric or 'score'} is better"
        CELL.refuse(f"say whether {better}, with --mode min or --mode max")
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
    from ipyray.sweeps import waiting
    from ipyray.sweeps.launch import launch
    from ipyray.widgets import LiveSweep, sweep_view
    from ipyray_runtime.errors import ClusterLost

    run_options = run_flags.run_options_from({k: v for k, v in given.items() if k != "retries"})
    sweep = namespace[options.name] = launch(code, options, run_options)
    view = sweep_view(LiveSweep(session.current().connection().client, sweep._source.id))
    saved = None
    try:
        with waiting.pausing_on_interrupt(sweep._source):
            view.show()
        if "bg" not in given:
            waiting.wait(sweep._source, as_cell=True)
    except ClusterLost:
        saved = sweep._saved(cut_off=True)
        raise
    finally:
        if "bg" not in given:
            view.finalise(saved)
