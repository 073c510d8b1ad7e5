"""The values that one dimension can take, with Ray Tune's ranges, rounding and end points.

A sampler draws a *raw* number from `Domain.span()`, and `Domain.decode` makes it the value.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, NamedTuple, NoReturn

from ipyray_runtime.sweeps.search_space import entries

Kind = Literal["float", "int", "normal", "choice", "grid", "function"]

# A normal dimension is searched by its quantile, whose own ends are infinite.
_TAIL = 1e-12


class Bounds(NamedTuple):
    """A range with both ends included, as Optuna takes it."""

    whole: bool
    low: float
    high: float
    log: bool = False
    step: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """For a normal domain, `lower` is the mean and `upper` the standard deviation.

    With `optuna`, the range is one of Optuna's: it has both ends, and its steps begin at `lower`.
    """

    kind: Kind
    lower: float = 0
    upper: float = 0
    q: float | None = None
    log: bool = False
    choices: tuple[Any, ...] = ()
    function: Callable[..., Any] | None = None
    optuna: bool = False

    def __post_init__(self) -> None:
        if not self.optuna:
            del vars(self)["optuna"]  # stored sweeps have the digests of domains without it
        if self.listed and not self.choices:
            raise ValueError(f"{self!r} has nothing to choose from")
        if self.kind in ("float", "int", "normal") and not self.optuna and (fault := self._fault()):
            raise ValueError(f"{self!r}: {fault}")

    @property
    def listed(self) -> bool:
        return self.kind in ("choice", "grid")

    @property
    def signature(self) -> str:
        """Equal for two domains exactly when a raw number means the same in both."""
        if self.listed:
            return f"{self.kind} {len(self.choices)}"
        kind = f"Optuna's {self.kind}" if self.optuna else self.kind
        return f"{kind} {self.lower!r} {self.upper!r} {self.q!r} {self.log}"

    @property
    def count(self) -> float:
        """How many values it has, which may be infinite."""
        if self.listed:
            return len(self.choices)
        if self.kind == "int" and not self.optuna:
            first, last = self._multiples()
            return last - first + 1
        if self.kind in ("float", "int") and (self.q or self.lower == self.upper):
            return round((self.upper - self.lower) / (self.q or 1)) + 1
        if self.kind == "normal" and self.q:
            return round(float(self.decode(1 - _TAIL) - self.decode(_TAIL)) / self.q) + 1
        return math.inf

    def raws(self) -> Iterator[float]:
        """One for each value, if `count` is finite."""
        first, step = (0, 1) if self.listed else (self.decode(self.span().low), self.q or 1)
        values = (first + place * step for place in range(int(self.count)))
        if self.kind != "normal":
            return values
        quantiles = map(NormalDist(self.lower, self.upper).cdf, values)
        return (min(max(quantile, _TAIL), 1 - _TAIL) for quantile in quantiles)

    def span(self, *, exact: bool = False) -> Bounds:
        """With `exact`, uniform draws from it decode to Ray Tune's own probabilities."""
        if self.optuna:
            return Bounds(self.kind == "int", self.lower, self.upper, self.log, self.q)
        if self.kind == "normal":
            return Bounds(False, _TAIL, 1 - _TAIL)
        if self.kind == "float":
            if self.q is None or self.log or exact:
                return Bounds(False, self.lower, self.upper, self.log)
            return Bounds(False, round(self.lower, 12), round(self.upper, 12), step=self.q)
        first, last = self._multiples()
        q = int(self.q or 1)
        if not self.log:
            return Bounds(True, first * q, last * q, step=q)
        if exact:
            return Bounds(False, first * q, (last + 1) * q, log=True)
        return Bounds(True, first * q, (last + 1) * q - 1, log=True)

    def decode(self, raw: float) -> Any:
        if self.listed:
            return self.choices[int(raw)]
        if self.optuna:
            return int(raw - (raw - self.lower) % (self.q or 1)) if self.kind == "int" else raw
        if self.kind == "int":
            first, last = self._multiples()
            q = int(self.q or 1)
            return min(max(int(raw // q), first), last) * q
        value = NormalDist(self.lower, self.upper).inv_cdf(raw) if self.kind == "normal" else raw
        return float(value if self.q is None else round(value / self.q) * self.q)

    def encode(self, entry: entries.Entry) -> float | None:
        """The raw number of a value, or None if the value is outside the domain."""
        if self.listed:
            return _place([entries.entry_of(choice) for choice in self.choices], entry)
        if type(entry) not in (int, float) or self.kind == "function":
            return None
        span = self.span()
        raw = NormalDist(self.lower, self.upper).cdf(entry) if self.kind == "normal" else entry
        if not math.isfinite(raw):
            return None
        raw = min(max(raw, span.low), span.high)
        return raw if math.isclose(self.decode(raw), entry, abs_tol=1e-12) else None

    def encode_described(self, entry: entries.Entry) -> float | None:
        """`encode` for a domain that was made `from_description`, whose choices are entries."""
        if not self.listed:
            return self.encode(entry)
        place = _place(self.choices, entry)
        # A table has only the text of a choice that is no plain value.
        return _place([*map(entries.shown, self.choices)], entry) if place is None else place

    def described(self) -> dict[str, Any]:
        """As JSON. `Domain.from_description` of it has entries for choices."""
        if self.listed:
            return {"kind": self.kind, "choices": [entries.entry_of(c) for c in self.choices]}
        keys = ("kind", "lower", "upper", "q", "log", *["optuna"] * self.optuna)
        return {key: getattr(self, key) for key in keys}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Domain":
        return cls(**{**description, "choices": tuple(description.get("choices", ()))})

    def as_call(self) -> tuple[str, tuple[float, ...]]:
        """The function of Ray Tune's that makes this numeric range, and its arguments."""
        stem = {"float": "uniform", "int": "randint", "normal": "randn"}[self.kind]
        steps = () if self.q is None else (self.q,)
        return "q" * len(steps) + "log" * self.log + stem, (self.lower, self.upper, *steps)

    def _multiples(self) -> tuple[int, int]:
        # Ray Tune leaves the upper end out of an integer range, unless it has a step above 1.
        q = self.q or 1
        return math.ceil(self.lower / q), math.floor(self.upper / q) - (q == 1)

    def _fault(self) -> str:
        if not all(math.isfinite(number) for number in (self.lower, self.upper, self.q or 1)):
            return "its arguments must be finite"
        if self.q is not None and self.q <= 0:
            return "q must be above 0"
        if self.kind == "normal":
            return "" if self.upper > 0 else "sd must be above 0"
        if self.lower > self.upper:
            return "the lower bound is above the upper one"
        if self.log and self.lower <= 0:
            return "a log scale needs a lower bound above 0; give the value, not its logarithm"
        if self.kind == "int":
            first, last = self._multiples()
            if self.q is not None and self.q != int(self.q):
                return "q must be a whole number"
            return "" if first <= last else "no value lies in this range"
        ratios = [bound / self.q for bound in (self.lower, self.upper)] if self.q else []
        whole = all(math.isclose(ratio, round(ratio)) for ratio in ratios)
        return "" if whole else "both bounds must be multiples of q"

    def __repr__(self) -> str:
        if self.kind == "function":
            return f"tune.sample_from({entries.label_of(self.function)})"
        if self.listed:
            name = "choice" if self.kind == "choice" else "grid_search"
            return f"tune.{name}({entries.label_of(list(self.choices))})"
        if self.optuna:
            return f"suggest_{self.kind}({self.lower}, {self.upper})"
        return "tune.{}{}".format(*self.as_call())

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"{self!r} is a range, not a number. It becomes a value where the call is written "
            "in a %%tune cell itself, or in the dict given to --space."
        )

    __float__ = __index__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __rpow__ = __lt__ = __gt__ = _refuse


def _place(choices: Sequence[entries.Entry], entry: entries.Entry) -> int | None:
    found = [i for i, choice in enumerate(choices) if entries.same(choice, entry)]
    wanted = entry.get("index") if entries.is_opaque(entry) else None
    return wanted if wanted in found else next(iter(found), None)


def numeric(kind: Kind, lower: Any, upper: Any, q: Any = None, log: bool = False) -> Domain:
    lower, upper, q = map(entries.unwrap, (lower, upper, q))
    for number in (lower, upper, 1 if q is None else q):
        if not isinstance(number, int | float):
            raise TypeError(f"the bounds of a range are numbers, not {number!r}")
    return Domain(kind, lower, upper, q, log)


def as_domain(value: Any) -> Domain | None:
    """The domain that a value stands for, be it ours or Ray Tune's; None for a constant."""
    if isinstance(value, Domain):
        return value
    if isinstance(value, dict) and len(value) == 1 and "grid_search" in value:
        return Domain("grid", choices=tuple(value["grid_search"]))
    if any(cls.__module__ == "ray.tune.search.sample" for cls in type(value).__mro__):
        return _from_ray(value)
    return None


def _from_ray(domain: Any) -> Domain:
    kind = type(domain).__name__
    if kind == "Categorical":
        return Domain("grid" if domain.is_grid() else "choice", choices=tuple(domain.categories))
    if kind == "Function":
        return Domain("function", function=domain.func)
    sampler = domain.get_sampler()
    q = getattr(sampler, "q", None)
    sampler = sampler if q is None else sampler.sampler
    if kind not in ("Float", "Integer") or str(sampler) not in ("Uniform", "LogUniform", "Normal"):
        return Domain("function", function=domain.sample)
    if str(sampler) == "Normal":
        return numeric("normal", sampler.mean, sampler.sd, q)
    log = str(sampler) == "LogUniform"
    return numeric("float" if kind == "Float" else "int", domain.lower, domain.upper, q, log)
