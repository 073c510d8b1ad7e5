"""A Ray Tune space dict: nested dicts, lists and tuples with ranges at any depth."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain, as_domain


class Chooser(Protocol):
    def choose(self, name: str, domain: Domain, *, certain: bool) -> Any: ...

    def derive(self, name: str, compute: Callable[[], Any]) -> Any: ...


def substitute(node: Any, replace: Callable[[str, Domain], Any], path: str = "") -> Any:
    """A copy with `replace(name, domain)` in place of each range. Names are paths: `net/0`."""
    if domain := as_domain(node):
        return replace(path, domain)
    if type(node) not in (dict, list, tuple):
        return node
    pairs = node.items() if type(node) is dict else enumerate(node)
    made = {key: substitute(child, replace, _join(path, key)) for key, child in pairs}
    return made if type(node) is dict else type(node)(made.values())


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
    config: Any = None
    computed: dict[str, Any] = {}
    begun: list[str] = []

    def pick(name: str, domain: Domain, certain: bool = True) -> Any:
        if domain.function:
            return _Later(lambda: compute(name, domain))
        value = chooser.choose(name, domain, certain=certain)
        return substitute(
            value, lambda n, d: pick(n if n != name else f"{n}/value", d, False), name
        )

    def compute(name: str, domain: Domain) -> Any:
        if name not in computed:
            if name in begun:
                raise ValueError(f"sample_from goes round in a circle: {' -> '.join(begun)}")
            begun.append(name)
            computed[name] = chooser.derive(name, lambda: call(domain, config))
            begun.remove(name)
        return computed[name]

    config = substitute(space, pick)
    return _settled(config)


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
