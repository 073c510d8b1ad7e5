"""A worker's way into a trial. It also trains the RLlib config that a cell may end in."""

import ast
import json

from ipyray_runtime.engine import private_rllib, private_tune_session, rllib
from ipyray_runtime.process_state import in_lasting_directory, registrations, sees_notebook_disk
from ipyray_runtime.process_state.process import working_directory
from ipyray_runtime.sweeps.trial_spec import TrialSpec
from ipyray_runtime.sweeps.trials import usage
from ipyray_runtime.sweeps.trials.channel import WorkerLoopChannel
from ipyray_runtime.sweeps.trials.harness import run_trial
from ipyray_runtime.worker.context import RunContext


def run(context: RunContext) -> None:
    trial_spec = TrialSpec.decoded(context.part.trial_spec)

    def execute(tree: ast.Module) -> object:
        value, trial = context.execute(tree), private_tune_session.current()
        if rllib.is_config(value) and trial.reports == trial_spec.reports:
            from ipyray_runtime.sweeps.trials.rllib_training import train

            notebooks = (
                context.process_state.notebook_value(registrations.TUNE)
                if context.process_state
                else None
            )
            train(trial, value, private_rllib.env_creators(notebooks))
        return value

    def tell_usage(news: dict[str, list[str]]) -> None:
        context.send("used", json.dumps(news).encode())  # also of a trial that is interrupted

    private_rllib.forget_registrations()
    loop = WorkerLoopChannel(context)
    shared = working_directory() if sees_notebook_disk() or in_lasting_directory() else ""
    with usage.watching(trial_spec, context.source, shared, tell_usage):
        run_trial(trial_spec, loop, context.source, context.namespace, execute)
