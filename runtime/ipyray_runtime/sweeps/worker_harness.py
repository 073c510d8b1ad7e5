"""A worker's way into a trial. It also trains the RLlib config that a cell may end in."""

import ast

from ipyray_runtime.engine import private_rllib
from ipyray_runtime.sweeps import current, rllib
from ipyray_runtime.sweeps.brief import Brief
from ipyray_runtime.sweeps.harness import run_trial
from ipyray_runtime.sweeps.line import WorkerLine
from ipyray_runtime.worker.context import Context
from ipyray_runtime.world import registrations


def run(context: Context) -> None:
    brief = Brief.decoded(context.part.brief)

    def execute(tree: ast.Module) -> object:
        value, trial = context.execute(tree), current.trial()
        if rllib.is_config(value) and trial and trial.reports == brief.reports:
            from ipyray_runtime.sweeps.rllib.training import train

            notebooks = context.visit.notebook_value(registrations.TUNE) if context.visit else None
            train(trial, value, private_rllib.env_creators(notebooks))
        return value

    private_rllib.forget_registrations()
    run_trial(brief, WorkerLine(context), context.source, context.namespace, execute)
