"""One trial of a sweep."""

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipyray.cells.output import CellOutput
from ipyray.sweeps.source import Source
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.log import ignored
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.registry import home
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.sweeps import checkpoint as checkpoints
from ipyray_runtime.sweeps.checkpoint import Checkpoint
from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store import retention, runs, tables, transcripts
from ipyray_runtime.sweeps.store.run_state import TrialRecord
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, SPACE

if TYPE_CHECKING:
    from ipyray.sweeps.handle import Sweep
    from ipyray.sweeps.replay import Replay
    from ipyray.sweeps.rollout import Episode, Policy


class Trial:
    """A trial, by its number. Each attribute is read anew, so it follows a running trial."""

    def __init__(self, sweep: "Sweep", number: int) -> None:
        self._sweep = sweep
        self._source = sweep._source
        self._number = number

    @property
    def number(self) -> int:
        return self._number

    @property
    def state(self) -> TrialState:
        return tables.trial_state(self._record(), self._source.live)

    @property
    def inherited(self) -> bool:
        """Whether it came with `--from`. Its output and files are read from the run that ran it."""
        return self._record().inherited

    @property
    def config(self) -> dict[str, Any]:
        """The value of each dimension. With `--space`, the whole dict as the trial had it."""
        chosen = self._record().config
        if (self._source.run.files / HIDDEN_FILES[SPACE]).exists():
            template = self._source.load(HIDDEN_FILES[SPACE])
            return nested.whole(template, chosen, self._value)
        return nested.whole({}, chosen, self._value)

    @property
    def seed(self) -> int | None:
        """Its `seed` under `--seeds`; otherwise None."""
        seeds = self._source.run.manifest.seeds
        return self._number % seeds if seeds else None

    @property
    def score(self) -> float | None:
        """Its last report of the sweep's first metric, or under `--score best` its best."""
        return self._record().score

    @property
    def metrics(self) -> dict[str, Any]:
        """The last value reported under each key."""
        return dict(self._record().metrics)

    @property
    def user_attrs(self) -> dict[str, Any]:
        """What it set with `tune.trial().set_user_attr`."""
        source, number = self._holder()
        return copy.deepcopy(source.run_state().trials[number].user_attrs)

    @property
    def directory(self) -> Path:
        """The folder that it had as `tune.get_context().get_trial_dir()`.

        From a cluster on another machine, it is copied here first.
        """
        source, number = self._holder()
        return source.directory_of(number)

    @property
    def output(self) -> str:
        """What it printed. Shown in a notebook, its plots and other displays appear too."""
        source, number = self._holder()
        return _Transcript(transcripts.read(source.run, number))

    @property
    def error(self) -> str | None:
        """Why it failed, with the traceback; None if it has not."""
        record = self._record()
        return _Text(record.explanation) if record.error else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """Its last checkpoint, or under `--score best` its best, if it is among the best few."""
        source, number = self._holder()
        for _ in range(3):  # A running trial may replace it while it is being read.
            record = source.run_state().trials[number]
            if not (saved := record.best_checkpoint or record.checkpoint):
                return None
            # Unpacked apart from the run, where a better trial would displace it.
            unpacked = scratch_directory("checkpoints")
            folder = Path(unpacked, source.id, saved["file"].removesuffix(".tar"))
            if folder.exists():
                return Checkpoint(folder)
            try:
                with (source.run.files / saved["file"]).open("rb") as file:
                    draft = checkpoints.extract(file, folder.with_suffix(".draft"))
                return Checkpoint(Path(draft.path).replace(folder))
            except FileNotFoundError:
                ignored()
                source.run_state(changed=True)
        raise ObjectLost(f"the checkpoint of trial {self._number} has been deleted")

    def get(self, name: str | Sequence[str]) -> Any:
        """A new copy of a variable that was named with `--keep`, or a list of several.

        Those of one call share what they shared in the trial, as a model and its optimizer do.
        """
        names = [name] if isinstance(name, str) else list(name)
        source, number = self._holder()
        record = source.run_state().trials[number]
        kept = record.kept
        for each in names:
            if each not in kept:
                raise self._not_kept(each, record)
        values: dict[str, Any] = {}
        for file in dict.fromkeys(kept[each] for each in names):
            linked = [each for each in kept if kept[each] == file]
            loaded = source.load(file)
            values |= loaded if linked[1:] else {linked[0]: loaded}
        if note := _note_on_links(names, list(values), record):
            with contextlib.closing(CellOutput()) as output:
                output.note(note)
        return values[name] if isinstance(name, str) else [values[each] for each in names]

    def replay(self, *, remote: bool = False) -> Any:
        """Run the cell with this trial's values, and return its last expression.

        It reads and sets the notebook's variables. It is a local cell, in which `%debug` works;
        with `remote`, a `%%remote` cell with the sweep's resources.
        """
        return self._replay().on_cluster() if remote else self._replay().here()

    def policy(self, *, explore: bool = False) -> "Policy":
        """An RLlib trial's agent, as a function from an observation to an action.

        It takes its best action; with `explore`, it draws one as it did in training.
        """
        from ipyray.sweeps import rollout

        return rollout.policy(self, explore)

    def rollout(
        self,
        *,
        seed: int | None = None,
        max_steps: int = 10_000,
        explore: bool = False,
        env_config: Mapping[str, Any] | None = None,
        env: Any = None,
    ) -> "Episode":
        """Play one episode of an RLlib trial's agent, here in the notebook, and show it.

        It plays in the environment that it was trained in, with any changes in `env_config`,
        or else in the gymnasium environment `env`.
        """
        from ipyray.sweeps import rollout

        return rollout.rollout(self, env, env_config or {}, seed, max_steps, explore)

    def stop(self) -> None:
        """End it as `stopped`. The sweep goes on."""
        self._sweep._command("stop_trial", trial=self._number)
        self._sweep._await_trial(self._number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial, (self._sweep, self._number)

    def __repr__(self) -> str:
        record = self._record()
        run_state = self._source.run_state()
        scores = zip(run_state.manifest.objectives, run_state.scores(record), strict=True)
        facts: dict[str, object] = {name: score for name, score in scores if score is not None}
        facts |= {n: entries.shown(e) for n, e in nested.drawn_entries(record.config).items()}
        shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in facts.items())
        return f"<Trial {self._number} of {self._source.name}: {', '.join([self.state, *shown])}>"

    def _replay(self) -> "Replay":
        from ipyray.sweeps.replay import Replay

        return Replay(self._source, self._number, self._holder()[0])

    def _not_kept(self, name: str, record: TrialRecord) -> ObjectLost:
        mention = re.compile(rf"`{re.escape(str(name))}\b")
        keep = self._source.run_state().status.keep
        if self.inherited:
            why = "it was inherited without it"
        elif name not in keep:
            why = f"the sweep keeps {', '.join(keep) or 'nothing'}; name it with --keep"
        elif note := next((note for note in record.notes if mention.search(note)), ""):
            why = note.rstrip(".")
        elif record.state not in ("done", "pruned"):
            why = f"its state is {self.state}"
        elif self._source.run.manifest.others:
            why = f"only trials on the Pareto front do, and {retention.FRONT_KEPT} at most"
        else:
            why = f"only the {retention.CONFIGS_KEPT} best trials that ran with --keep {name} do"
        return ObjectLost(
            f"trial {self._number} of `{self._source.name}` does not hold `{name}`: {why}. "
            f"{self._source.name}[{self._number}].replay() runs it again in the notebook."
        )

    def _key(self) -> tuple[str, int]:
        return self._source.id, self._number

    def _record(self) -> TrialRecord:
        return self._source.run_state().trials[self._number]

    def _holder(self) -> tuple[Source, int]:
        """The run that has its files, and its number there."""
        origin = self._record().origin
        run = runs.by_id(home(), origin[0]) if origin else None
        return (Source(run), origin[1]) if origin and run else (self._source, self._number)

    def _value(self, entry: entries.Entry) -> Any:
        if entries.is_opaque(entry) and "file" in entry:
            source, _ = self._holder()
            if not self.inherited or (source.run.files / entry["file"]).exists():
                return source.load(entry["file"])
        return entries.value_of(entry)


def _note_on_links(asked: list[str], loaded: list[str], record: TrialRecord) -> str:
    if len(loaded) > 1 and not record.keeps_links:
        return (
            "An earlier release of ipyray stored these values apart, so they share no objects: an "
            "optimizer among them does not train the model. replay() makes them anew, linked."
        )
    if not (others := [name for name in loaded if name not in asked]):
        return ""
    files = {record.kept[name] for name in others}
    linked = [name for name in asked if record.kept[name] in files]
    these, those = (", ".join(f"`{name}`" for name in names) for names in (linked, others))
    return (
        f"{these} shared objects with {those} in the trial, and copies from separate calls do "
        f"not. To have them linked, use get({loaded!r})."
    )


class _Text(str):
    """Shows as its lines, not as a quoted string."""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self)


class _Transcript(str):
    _outputs: list[pb.Output]

    def __new__(cls, outputs: list[pb.Output]) -> "_Transcript":
        text = super().__new__(cls, transcripts.as_text(outputs))
        text._outputs = outputs
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def _ipython_display_(self) -> None:
        cell = CellOutput()
        for output in self._outputs:
            cell.show(output)
        cell.close()
