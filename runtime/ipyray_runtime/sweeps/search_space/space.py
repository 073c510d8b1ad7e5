"""A Ray Tune space dict: nested dicts, lists and tuples with ranges at any depth."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain, as_domain


class Chooser(Protocol):
    def choose(self, name: str, domain: Domain, *, certain: bool) -> Any: ...

    def derive(self, name: str, compute: Callable[[], Any]) -> Any: ...

    def settle(self, name: str, value: Any) -> None: ...


def substitute(node: Any, replace: Callable[[str, Domain], Any], path: str = "") -> Any:
    """A copy with `replace(name, domain)` in place of each range. Names are paths: `net/0`."""
    if domain := as_domain(node):
        return replace(path, domain)
    if type(node) not in (dict, list, tuple):
        return node
    pairs = node.items() if type(node) is dict else enumerate(node)
    made = {key: substitute(child, replace, _join(path, key)) for key, child in pairs}
    return made if type(node) is dict else type(node)(made.values())


def substitute_inside(value: Any, replace: Callable[[str, Domain], Any], name: str) -> Any:
    """The same for the value of the dimension `name`. If that is a range, it is `name/value`."""
    if not has_ranges(value):
        return value
    return substitute(value, replace, f"{name}/value" if as_domain(value) else name)


def has_ranges(value: Any) -> bool:
    """Safe for any value, also a list that holds itself."""
    waiting, seen = [value], set()
    while waiting:
        node = waiting.pop()
        if as_domain(node):
            return True
        if type(node) in (dict, list, tuple) and id(node) not in seen:
            seen.add(id(node))
            waiting.extend(node.values() if type(node) is dict else node)
    return False


def adopt(space: Any) -> Any:
    """The same space in our own domains, so that workers need not import Ray Tune."""
    return substitute(
        space, lambda _, d: dataclasses.replace(d, choices=tuple(map(adopt, d.choices)))
    )


def names(space: Any, path: str = "") -> list[str]:
    found: list[str] = []

    def note(name: str, domain: Domain) -> None:
        found.append(name)
        for choice in domain.choices:
            found.extend(names(choice, name))

    substitute(space, note, path)
    return list(dict.fromkeys(found))


def constants(node: Any, path: str = "") -> dict[str, entries.Entry]:
    """What is the same in every trial, by path."""
    if as_domain(node):
        return {}
    if type(node) is not dict and not names(node):
        return {path: entries.entry_of(node)}
    pairs = node.items() if type(node) is dict else enumerate(node)
    return {n: e for key, child in pairs for n, e in constants(child, _join(path, key)).items()}


def resolve(space: Any, chooser: Chooser) -> Any:
    """One trial's config. `sample_from` functions run last, each when it is first needed."""
    drawing = _Drawing(chooser, {})
    drawing.config = substitute(space, functools.partial(drawing.pick, certain=True))
    return drawing.finish(drawing.config)


def draw(
    name: str, domain: Domain, chooser: Chooser, config: Mapping[str, Any], *, certain: bool
) -> Any:
    """The value of one range that is in no space. `sample_from` functions read `config`."""
    drawing = _Drawing(chooser, config)
    picked = drawing.pick(name, domain, certain=certain)
    return drawing.finish(picked) if domain.function or drawing.nested else picked


def call(domain: Domain, config: Mapping[str, Any]) -> Any:
    """Run a `sample_from` function, which may take the config, Ray's older spec, or nothing."""
    assert domain.function
    try:
        inspect.signature(domain.function).bind(config)
    except TypeError:
        value = domain.function()
    else:
        value = domain.function(_View(config))
    return value


def _join(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


@dataclasses.dataclass
class _Later:
    value: Callable[[], Any]


class _Drawing:
    """Draws ranges, and then those that are inside what a choice or a function gave."""

    def __init__(self, chooser: Chooser, config: Mapping[str, Any]) -> None:
        self.config = config
        self.nested: dict[str, Any] = {}  # the choices that had ranges inside
        self._chooser = chooser
        self._computed: dict[str, Any] = {}
        self._begun: dict[str, Any] = {}  # with what each function gave, once it has returned

    def pick(self, name: str, domain: Domain, *, certain: bool = False) -> Any:
        if domain.function:
            return _Later(lambda: self._compute(name, domain))
        chosen = self._chooser.choose(name, domain, certain=certain)
        value = substitute_inside(chosen, self.pick, name)
        if value is not chosen:
            self.nested[name] = value
        return value

    def finish(self, picked: Any) -> Any:
        value = _settled(picked)
        for name, choice in self.nested.items():
            self._chooser.settle(name, _settled(choice))
        return value

    def _compute(self, name: str, domain: Domain) -> Any:
        def compute() -> Any:
            returned = call(domain, self.config)
            if not has_ranges(returned):
                return returned
            self._begun[name] = substitute_inside(adopt(returned), self.pick, name)
            return _settled(self._begun[name])

        if name in self._begun:
            if type(self._begun[name]) is dict:  # A function inside it reads another of its keys.
                return _View(self._begun[name])
            raise ValueError(f"sample_from goes round in a circle: {' -> '.join(self._begun)}")
        if name not in self._computed:
            self._begun[name] = None
            self._computed[name] = self._chooser.derive(name, compute)
            del self._begun[name]
        return self._computed[name]


def _settled(node: Any) -> Any:
    if isinstance(node, _Later):
        return node.value()
    if type(node) is dict:
        return {key: _settled(child) for key, child in node.items()}
    return type(node)(map(_settled, node)) if type(node) in (list, tuple) else node


class _View(Mapping[str, Any]):
    """The config as `sample_from` reads it: `config["a"]`, `config.a` or `spec.config.a`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config

    def __getitem__(self, key: str) -> Any:
        if key == "config" and key not in self._config:
            return self
        value = self._config[key]
        return _View(value) if type(value) is dict else _settled(value)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or (key not in self._config and key != "config"):
            raise AttributeError(f"the config has no `{key}`")
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._config)

    def __len__(self) -> int:
        return len(self._config)
