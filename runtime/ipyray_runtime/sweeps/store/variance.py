"""Splits a score's variance among dimensions, by functional ANOVA of a regression of the score.

The regression is a sum of terms, added one at a time while they explain more than chance would.
A term is a product of factors, each a function of one dimension whose mean is zero. So the terms
in one set of dimensions are that set's own part of the variance, which its members share equally.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Array = NDArray[np.float64]

_MOST_TERMS = 60
_MOST_FACTORS_IN_TERM = 3
_MOST_LEVELS = 40
_KNOTS = 7
_SHORTLIST = 40
_PATIENCE = 6  # terms that may be tried past the best fit so far
_EXACT = 1e-5  # a fit that leaves this share of the variance is complete
_DRAWS = 20_000


@dataclass(frozen=True)
class Column:
    """A dimension as numbers. `seen` has one from 0 to 1 for each score, or NaN if it was absent.

    `spread` is how the search space spreads it, if that is known and no other dimension has a say.
    """

    seen: Sequence[float]
    ordered: bool
    spread: Sequence[float] = ()


class _Factor(NamedTuple):
    column: int
    shape: Callable[[Array], Array]
    cost: float  # the evidence that it needs: more, the more like it there were to choose from
    seen: Array


_Term = tuple[_Factor, ...]


def shares(columns: Sequence[Column], scores: Sequence[float]) -> list[float]:
    """Each column's share. What they leave of 1 is noise, or too fine for so few scores."""
    target = np.array(scores) / max(map(abs, scores))  # Their squares could overflow.
    target = (target - target.mean()) / target.std()
    basis = _Basis(columns)
    with threadpool_limits(1, "blas"):  # The other cores are the trials'.
        terms = _select(basis, target)
    design = np.column_stack([np.ones_like(target), *map(basis.product, terms)])
    weights = np.linalg.lstsq(design, target, rcond=None)[0]
    noise = np.sum((target - design @ weights) ** 2) / (len(target) - len(weights))

    parts: dict[frozenset[int], Array | float] = collections.defaultdict(float)
    for term, weight in zip(terms, weights[1:], strict=True):
        members = frozenset(factor.column for factor in term)
        independent = all(columns[member].spread for member in members)
        parts[members] += weight * (basis.on_draws(term) if independent else basis.product(term))
    variances = np.zeros(len(columns))
    for members, part in parts.items():
        variances[list(members)] += np.var(part) / len(members)
    return [float(share) for share in variances / (variances.sum() + noise)]


class _Basis:
    """The factors from which terms are made."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._seen = [np.array(column.seen) for column in columns]
        self._ordered = [index for index, column in enumerate(columns) if column.ordered]
        self._count = len(columns[0].seen)
        self._base_cost = 4 + 2 * math.log(len(columns))
        shuffled = np.random.default_rng(0).permutation
        self._draws = [
            shuffled(np.resize(column.spread or seen[~np.isnan(seen)], _DRAWS))
            for column, seen in zip(columns, self._seen, strict=True)
        ]
        self.plain = [factor for index in range(len(columns)) for factor in self._plain(index)]
        self.bent = [factor for index in self._ordered for factor in self._bent(index)]

    def product(self, term: _Term) -> Array:
        return math.prod((factor.seen for factor in term), start=np.ones(self._count))

    def on_draws(self, term: _Term) -> Array:
        values = (factor.shape(self._draws[factor.column]) for factor in term)
        return math.prod(values, start=np.ones(_DRAWS))

    def steps(self, residuals: Array) -> Iterator[_Factor]:
        """Each ordered column's best step for the first of the residuals, and for any of them."""
        for index in self._ordered:
            seen = self._seen[index]
            order = np.argsort(seen)[: np.count_nonzero(~np.isnan(seen))]
            values, count = seen[order], len(order)
            below = np.flatnonzero(np.diff(values)) + 1
            if not len(below):
                continue
            sums = np.cumsum(residuals[order] - residuals[order].mean(axis=0), axis=0)[below - 1]
            gains = sums**2 / (below * (count - below))[:, None]
            for at in {below[gains[:, 0].argmax()], below[gains.max(axis=1).argmax()]}:
                cut = values[at - 1] / 2 + values[at] / 2
                yield self._factor(index, functools.partial(np.less, cut), min(len(below), 30))

    def _plain(self, index: int) -> Iterator[_Factor]:
        levels, counts = np.unique(self._seen[index], return_counts=True)
        if index in self._ordered:
            yield self._factor(index, np.positive, 1)
        if index not in self._ordered or len(levels) <= _KNOTS:
            repeated = (counts > 1) & ~np.isnan(levels)
            for level in levels[repeated][np.argsort(-counts[repeated])][:_MOST_LEVELS]:
                yield self._factor(index, functools.partial(np.equal, level), 1.5)

    def _bent(self, index: int) -> Iterator[_Factor]:
        def ramp(knot: float, side: int, values: Array) -> Array:
            return np.asarray(np.maximum(side * (values.clip(0, 1) - knot), 0))

        yield self._factor(index, lambda values: (values.clip(0, 1) - 0.5) ** 2, 2)
        places = np.linspace(0, 1, _KNOTS + 2)[1:-1]
        for knot in np.unique(np.nanquantile(self._seen[index], places)):
            for side in (1, -1):
                yield self._factor(index, functools.partial(ramp, knot, side), _KNOTS)

    def _factor(self, index: int, raw: Callable[[Array], Array], rivals: float) -> _Factor:
        mean = np.mean(raw(self._draws[index]))

        def shape(values: Array) -> Array:
            return np.where(np.isnan(values), 0, raw(values) - mean)

        cost = self._base_cost + 2 * math.log(rivals)
        return _Factor(index, shape, cost, shape(self._seen[index]))


def _select(basis: _Basis, target: Array) -> list[_Term]:
    """Forward selection. It keeps the terms up to where their evidence most exceeds their cost."""
    count = len(target)
    span = np.full((count, 1), count**-0.5)  # orthonormal, and spans the terms so far
    residual, floor = target, _EXACT * count
    terms: list[_Term] = []
    evidence = [0.0]
    while (
        len(terms) < min(_MOST_TERMS, count - 2)
        and len(terms) - np.argmax(evidence) < _PATIENCE
        and (left := residual @ residual) > floor
        and (candidates := _candidates(basis, terms, residual))
    ):
        whole = np.column_stack([basis.product(term) for term in candidates])
        new = whole - span @ (span.T @ whole)
        sizes = np.sum(new**2, axis=0)
        sizes[sizes <= 1e-6 * np.sum(whole**2, axis=0) + 1e-12] = np.inf
        remaining = np.maximum(left - (residual @ new) ** 2 / sizes, floor)
        costs = [sum(factor.cost for factor in term) for term in candidates]
        gains = (count - len(terms) - 2) * np.log(left / remaining) - costs
        gains[np.isinf(sizes)] = -np.inf
        best = int(gains.round(6).argmax())  # Of equals, the first on every machine.
        if np.isinf(gains[best]):
            break
        direction = new[:, best] / math.sqrt(sizes[best])
        span = np.column_stack([span, direction])
        residual = residual - direction * (direction @ residual)
        terms.append(candidates[best])
        evidence.append(evidence[-1] + gains[best])
    return terms[: np.argmax(evidence)]


def _candidates(basis: _Basis, terms: list[_Term], residual: Array) -> list[_Term]:
    """Every factor alone, and the products that look best."""
    parents: list[_Term] = [(), *(term for term in terms if len(term) < _MOST_FACTORS_IN_TERM)]
    steps = basis.steps(_unit_columns([basis.product(p) for p in parents]) * residual[:, None])
    in_use = {id(factor): factor for term in terms for factor in term}
    factors = [*basis.plain, *basis.bent, *in_use.values(), *steps]
    if not factors:
        return []
    # Two dimensions can matter together though neither does alone.
    parents = [*parents[1:], *((factor,) for factor in basis.plain[:_MOST_TERMS])]
    products: list[_Term] = []
    if parents:
        left = _unit_columns([basis.product(parent) for parent in parents])
        right = _unit_columns([factor.seen for factor in factors])
        gains = ((left.T * residual) @ right) ** 2 / (left.T**2 @ right**2 + 1e-12)
        columns = np.array([factor.column for factor in factors])
        for row, parent in zip(gains, parents, strict=True):
            for factor in parent:
                row[columns == factor.column] = 0
        ranked = np.argsort(-gains, axis=None, kind="stable")[:_SHORTLIST]
        pairs = (divmod(place, len(factors)) for place in ranked if gains.flat[place])
        products = [(*parents[row], factors[column]) for row, column in pairs]
    return [*((factor,) for factor in factors), *products]


def _unit_columns(columns: list[Array]) -> Array:
    matrix = np.column_stack(columns)
    return np.asarray(matrix / (np.linalg.norm(matrix, axis=0) + 1e-12))
