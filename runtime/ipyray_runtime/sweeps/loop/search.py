"""Optuna's part in a run: it samples, prunes and keeps the study. One Optuna trial is a config."""

import contextlib
import datetime
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import FrozenTrial, TrialState

from ipyray_runtime.sweeps.search_space import distributions, entries
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store.journal import JournalWriter, Log
from ipyray_runtime.sweeps.store.study_storage import Retries, RunStorage
from ipyray_runtime.sweeps.trial_spec import DIRECTIONS, config_seed, derived_seed

# Optuna copies a trial's whole curve for each new point, so a long one is thinned.
_DENSE_STEPS = 512


def is_judged_at(step: int) -> bool:
    """Every step at first, then 256 steps in each doubling."""
    return step % (1 << (step // _DENSE_STEPS).bit_length()) == 0


class SearchError(Exception):
    """The sampler or the pruner has failed, with the exception that is this one's cause."""


@contextlib.contextmanager
def _in_sampler_or_pruner() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SearchError from error


class _Backend(BaseJournalBackend):
    """Optuna reads back each line that it writes: from memory here, as the writer is alone."""

    def __init__(self, writer: JournalWriter) -> None:
        self._writer = writer
        self._unread: Iterable[Log] = map(Retries(writer.run_state).applied, writer.logs())

    def read_logs(self, log_number_from: int) -> Iterable[Log]:
        logs, self._unread = self._unread, ()
        return logs

    def append_logs(self, logs: list[Log]) -> None:
        self._unread = [*self._unread, *logs]
        for log in logs:
            self._writer.log(log)


class Search:
    def __init__(self, writer: JournalWriter, sampler: Any = None, pruner: Any = None) -> None:
        self._run_state = writer.run_state
        self._manifest = manifest = writer.run_state.manifest
        self._random = manifest.search == "random"
        if manifest.search == "tpe":
            seed = derived_seed(manifest.seed, len(writer.run_state.configs))
            sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        elif sampler and writer.run_state.configs:
            with _in_sampler_or_pruner():
                sampler.reseed_rng()  # A seeded one would draw its first configs over again.
        self._writer = writer
        self._load(
            sampler or optuna.samplers.RandomSampler(),
            pruner or _pruner(manifest.scheduler, manifest.grace),
        )
        if manifest.others and not self.study.metric_names:
            with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental.
                self.study.set_metric_names(list(manifest.objectives))
        self.exhausted = False
        self._categories: dict[str, BaseDistribution] = {
            name: distribution
            for trial in self.study.get_trials(deepcopy=False)
            for name, distribution in trial.distributions.items()
            if isinstance(distribution, CategoricalDistribution)
        }

    def _load(self, sampler: Any, pruner: Any) -> None:
        manifest = self._manifest
        self._open: dict[int, optuna.Trial] = {}
        self.storage = RunStorage(_Backend(self._writer), self._run_state, for_sampler=True)
        self.study = optuna.create_study(
            storage=self.storage,
            sampler=sampler,
            pruner=pruner,
            study_name=manifest.name,
            directions=[DIRECTIONS[mode] for mode in manifest.objectives.values()],
            load_if_exists=True,
        )

    def reload(self) -> None:
        """Configs that had failed are to run again."""
        self._load(self.study.sampler, self.study.pruner)

    @property
    def learns(self) -> bool:
        """Whether a config gains from being drawn as late as possible."""
        return not self._random

    def begin(self, config: int, given: dict[str, float], wanted: dict[str, Domain]) -> None:
        """Open a config with the raw values `given`, and draw the rest of `wanted`."""
        if not self._random:
            self.storage.create_new_trial(0)
            with _in_sampler_or_pruner():
                opened = optuna.Trial(self.study, config)
            # A sampler would take the ranges known so far for all that inherited trials share.
            if self._run_state.any_done or not self._run_state.inherited:
                self._open[config] = opened
            for name, domain in wanted.items():
                self.value(config, name, domain, given.get(name))
            return
        # One line, and none of `Study.ask`, which looks through every earlier trial.
        params, ranges = {}, {}
        for name, domain in wanted.items():
            raw = given[name] if name in given else self.draw_at_random(config, name, domain)
            param, ranges[param] = self._param(name, domain)
            params[param] = ranges[param].to_external_repr(_recorded(domain, raw))
        template = _template(config, TrialState.RUNNING, params=params, distributions=ranges)
        self.storage.create_new_trial(0, template)

    def inherit(self, config: int) -> None:
        """Add a config that the run's state has whole. `RunStorage` gives it its parameters."""
        trials, means = self._run_state.trials_of(config), self._run_state.means(config)
        done = all(trial.state == "done" for trial in trials)
        step = min(len(trial.values) for trial in trials)
        template = _template(
            config,
            TrialState.COMPLETE if done else TrialState.PRUNED,
            values=means if all(map(math.isfinite, means)) else None,
            user_attrs={"inherited": {n: entries.shown(e) for n, e in trials[0].config.items()}},
            intermediate_values={} if done else {step: means[0]},
        )
        self.storage.create_new_trial(0, template)

    def value(
        self,
        config: int,
        name: str,
        domain: Domain,
        given: float | None = None,
        amend: Callable[[float], float] = float,
    ) -> float:
        """A config's raw value for a dimension; drawn unless `given`, and amended, only once."""
        param, distribution = self._param(name, domain)
        trial = self.storage.get_trial(config)
        if trial.distributions.get(param) == distribution:
            return distribution.to_internal_repr(trial.params[param])
        if given is not None:
            raw = given
        elif self._random:
            raw = self.draw_at_random(config, name, domain)
        else:
            raw = self._sample(trial, param, distribution)
        raw = _recorded(domain, amend(raw))
        if not trial.state.is_finished():
            self.storage.set_trial_param(config, param, raw, distribution)
        return raw

    def judge(self, config: int, step: int, value: float, *, may_prune: bool) -> bool:
        """Record a step, once, and say whether the config is to be pruned."""
        if step in self.storage.get_trial(config).intermediate_values:
            return False
        # An infinite value would set a bar that no other trial can reach.
        value = value if math.isfinite(value) else math.nan
        self.storage.set_trial_intermediate_value(config, step, value)
        return may_prune and bool(self._manifest.scheduler) and self.should_prune(config)

    def should_prune(self, config: int) -> bool:
        self.storage.for_pruner = True
        try:
            with _in_sampler_or_pruner():
                return bool(self.study.pruner.prune(self.study, self.storage.get_trial(config)))
        finally:
            self.storage.for_pruner = False

    def finish(self, config: int, state: str, means: list[float]) -> None:
        self._open.pop(config, None)
        if self.storage.get_trial(config).state.is_finished():
            return
        ending = {"done": TrialState.COMPLETE, "pruned": TrialState.PRUNED}.get(state)
        if ending is None or self._run_state.configs[config].retries:
            self.storage.set_trial_user_attr(config, "state", state)
        if self._random:
            values = means if ending and all(map(math.isfinite, means)) else None
            self.storage.set_trial_state_values(config, ending or TrialState.FAIL, values)
            return
        scores = means if state == "done" else None
        with _in_sampler_or_pruner():
            try:
                self.study.tell(config, scores, ending or TrialState.FAIL)
            except RuntimeError as error:
                if "Study.stop" not in str(error):
                    raise
                self.exhausted = True  # That is how a grid or brute-force sampler says so.

    @_in_sampler_or_pruner()
    def _sample(self, trial: FrozenTrial, param: str, distribution: BaseDistribution) -> float:
        if trial.number in self._open and param not in trial.params:
            drawn = _suggest(self._open[trial.number], param, distribution)
        else:
            # Inherited trials have gained a parameter with each range that was learnt.
            self.study._thread_local.cached_all_trials = None
            drawn = self.study.sampler.sample_independent(self.study, trial, param, distribution)
        return distribution.to_internal_repr(drawn)

    def draw_at_random(self, config: int, name: str, domain: Domain, *attempt: int) -> float:
        """A function of the seed, the config's place and the name, whatever ran before."""
        draw = self._run_state.configs[config].draw
        seed = derived_seed(config_seed(self._manifest.seed, config, draw), name, *attempt)
        span = distributions.span(domain, exact=True)
        unused: Any = None  # Random sampling reads neither the study nor the trial.
        sampler = optuna.samplers.RandomSampler(seed)
        return float(sampler.sample_independent(unused, unused, name, span))

    def _param(self, name: str, domain: Domain) -> tuple[str, BaseDistribution]:
        first = self._run_state.dimensions.get(name)
        param = distributions.param_name(name, domain, first.domain if first else domain)
        if not domain.listed:
            return param, distributions.of(domain)
        if param not in self._categories:
            self._categories[param] = distributions.of(domain)
        return param, self._categories[param]


def _template(config: int, state: TrialState, **fields: Any) -> FrozenTrial:
    now = datetime.datetime.now()
    empty: dict[str, Any] = {
        key: {}
        for key in ("params", "distributions", "user_attrs", "system_attrs", "intermediate_values")
    }
    return FrozenTrial(
        number=config, trial_id=config, state=state, value=None, datetime_start=now,
        datetime_complete=now if state.is_finished() else None, **empty | fields,
    )  # fmt: skip


def _recorded(domain: Domain, raw: float) -> float:
    """The study holds the rounded value, which is the one that the trial used."""
    if domain.listed or domain.kind == "normal":
        return raw
    span = domain.span()
    return float(min(max(domain.decode(raw), span.low), span.high))


def _suggest(trial: optuna.Trial, param: str, span: Any) -> Any:
    if isinstance(span, CategoricalDistribution):
        return trial.suggest_categorical(param, span.choices)
    whole = isinstance(span, IntDistribution)
    suggest = trial.suggest_int if whole else trial.suggest_float
    return suggest(param, span.low, span.high, step=span.step, log=span.log)


def _pruner(name: str, grace: int) -> optuna.pruners.BasePruner:
    if name == "asha":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=max(1, grace))
    if name == "hyperband":
        return optuna.pruners.HyperbandPruner(min_resource=max(1, grace))
    # With no --scheduler, only `should_prune` asks it, and gets what `create_study` defaults to.
    return optuna.pruners.MedianPruner()
