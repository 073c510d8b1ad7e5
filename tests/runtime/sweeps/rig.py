"""A sweep in one process: the real scheduler, journal and harness, with no cluster between them."""

import ast
import io
import json
import random
import traceback
from pathlib import Path

import optuna

from ipyray_runtime.sweeps.loop.failures import TrialOutcome
from ipyray_runtime.sweeps.loop.scheduler import SweepScheduler
from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.files import Files, chunks
from ipyray_runtime.sweeps.store.journal import JournalReader, JournalWriter
from ipyray_runtime.sweeps.trial_spec import SPACE, TrialSpec
from ipyray_runtime.sweeps.trials import harness, usage

optuna.logging.set_verbosity(optuna.logging.ERROR)
SETTINGS = ("keep", "retries", "budget", "unlimited", "unique", "patience", "inherited")


class Death(BaseException):
    """Raised by a cell to stand for the end of its worker."""


class Rig:
    def __init__(self, home, source, *, samples=1, slots=1, variables=None, space=None, **options):
        self.settings = {"samples": samples} | {
            key: options.pop(key) for key in SETTINGS if key in options
        }
        self.objects = {key: options.pop(key) for key in ("sampler", "pruner") if key in options}
        fields = {"name": "s", "notebook": "nb", "source": source, "metric": "loss", "mode": "min"}
        self.run = runs.create(home, fields | options)
        self.variables = {"Death": Death, **(variables or {}), **({SPACE: space} if space else {})}
        self.slots = slots
        self.now = 1000.0
        self.order = random.Random(slots)
        self.open()

    def open(self):
        self.writer = JournalWriter(self.run)
        self.run_state = self.writer.run_state
        self.search = Search(self.writer, **self.objects)
        self.scheduler = SweepScheduler(self.writer, self.search)
        self.scheduler.slots = self.slots
        self.files = Files(self.run, self.run_state)
        self.launched = {}
        self.scheduler.configure(self.settings)
        self.scheduler.resume()

    def crash_and_reopen(self):
        self.writer.close()
        self.open()

    def round(self):
        self.scheduler.advance(self.now)
        self.writer.commit()
        to_launch, to_cancel = self.scheduler.take_decisions()
        self.files.discard(self.scheduler.to_discard)
        self.scheduler.to_discard.clear()
        self.launched |= {trial_spec.number: trial_spec for trial_spec in to_launch}
        for number in to_cancel:
            if self.launched.pop(number, None):
                self.scheduler.ended(number, TrialOutcome("cancelled"), self.now)

    def step(self):
        """Run one of the trials that are out, to its end."""
        self.round()
        if self.launched:
            self.perform(self.order.choice(list(self.launched)))

    def finish(self):
        for _ in range(100_000):
            self.step()
            if self.run_state.status.state != "running":
                return self
        raise AssertionError("the sweep does not end")

    def perform(self, number):
        trial_spec = TrialSpec.decoded(self.launched.pop(number).encoded())
        trial_spec.stored = self.files.shared
        namespace = {"__name__": "__main__", **self.variables}
        self.scheduler.started(number, self.now)
        self.now += 1
        used = []
        try:
            source = self.run.manifest.source
            with usage.watching(trial_spec, source, str(Path.cwd()), used.append):
                harness.run_trial(
                    trial_spec,
                    _Channel(self, number),
                    source,
                    namespace,
                    lambda t: _execute(t, namespace),
                )
            outcome = TrialOutcome("returned", 1.0)
        except Death:
            outcome = TrialOutcome("died", 1.0, "WorkerDied", f"trial {number} was killed")
        except Exception as error:
            outcome = TrialOutcome(
                "raised", 1.0, type(error).__name__, str(error), traceback.format_exc()
            )
        for news in used:
            self.scheduler.used(number, news)
        self.scheduler.ended(number, outcome, self.now)

    @property
    def configs(self):
        return [trial.config for trial in self.run_state.trials]

    @property
    def states(self):
        return [trial.state for trial in self.run_state.trials]

    def from_disk(self):
        return JournalReader(self.run, history=True).catch_up()


def _execute(tree, namespace):
    *body, last = tree.body
    if not isinstance(last, ast.Expr):
        return exec(compile(tree, "<cell>", "exec"), namespace)
    exec(compile(ast.Module(body, []), "<cell>", "exec"), namespace)
    return eval(compile(ast.Expression(last.value), "<cell>", "eval"), namespace)


class _Channel:
    def __init__(self, rig, number):
        self.rig, self.number = rig, number

    def ask(self, topic, body):
        scheduler, body = self.rig.scheduler, json.loads(json.dumps(body))
        if topic == "report":
            answer = {"go": scheduler.reported(self.number, body, self.rig.now)}
        elif topic == "optuna":
            answer = scheduler.call_optuna(self.number, body)
        else:
            suggester = scheduler.suggester
            listener = {"ask": suggester.ask, "chose": suggester.chose, "end": scheduler.ending}[
                topic
            ]
            answer = listener(self.number, body)
        self.rig.writer.commit()
        return json.loads(json.dumps(answer))

    tell = ask

    def put(self, file, write):
        for chunk in chunks(file, write):
            self.rig.files.put(self.number, chunk.SerializeToString())

    def get(self, file, into: io.BytesIO):
        into.write(self.rig.files.get(file, 0))
