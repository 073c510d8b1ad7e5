"""A dimension as a parameter of Optuna's study. Only what needs Optuna imports this."""

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain, Kind


def param_name(name: str, domain: Domain, first: Domain) -> str:
    """Optuna wants one kind of range under one name, so a kind unlike the `first` gets another."""
    param = name if _kind(first) == _kind(domain) else f"{name} ({_kind(domain)})"
    return f"{param} (quantile)" if domain.kind == "normal" else param


def of(domain: Domain) -> BaseDistribution:
    return CategoricalDistribution(_distinct_labels(domain)) if domain.listed else span(domain)


def span(domain: Domain, *, exact: bool = False) -> BaseDistribution:
    """Of its raw numbers."""
    if domain.listed:
        return IntDistribution(0, len(domain.choices) - 1)
    whole, low, high, log, step = domain.span(exact=exact)
    if whole:
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def domain_of(distribution: BaseDistribution) -> Domain:
    if isinstance(distribution, CategoricalDistribution):
        return Domain("choice", choices=tuple(distribution.choices))
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = map(entries.unwrap, (distribution.low, distribution.high, distribution.step))
    kind: Kind = "int" if isinstance(distribution, IntDistribution) else "float"
    return Domain(kind, low, high, step, bool(distribution.log), optuna=True)


def _kind(domain: Domain) -> str:
    return domain.signature if domain.listed else "log " * domain.log + domain.kind


def _distinct_labels(domain: Domain) -> list[entries.Plain]:
    labels: dict[entries.Plain, None] = {}
    for position, choice in enumerate(domain.choices):
        label = entries.shown(choice)
        labels[f"{label} #{position}" if label in labels else label] = None
    return list(labels)
