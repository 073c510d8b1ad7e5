"""The facts that a trial's code can ask about the trial."""

from typing import Any

from ipyray_runtime.engine.private_tune_session import current


class Context:
    """What `tune.get_context()` returns. Outside a trial, each answer is None."""

    def get_experiment_name(self) -> str | None:
        return getattr(current(), "experiment_name", None)

    def get_trial_name(self) -> str | None:
        return getattr(current(), "trial_name", None)

    def get_trial_id(self) -> str | None:
        return getattr(current(), "trial_id", None)

    def get_trial_dir(self) -> str | None:
        """A folder that no other trial writes in."""
        return getattr(current(), "trial_dir", None)

    def get_trial_resources(self) -> Any:
        return getattr(current(), "trial_resources", None)
