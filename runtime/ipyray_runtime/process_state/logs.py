"""Logging levels and plain handlers, and the warnings filters."""

import builtins
import functools
import logging
import operator
import re
import sys
import warnings
from typing import Any, NamedTuple

from ipyray_runtime.process_state.setting import (
    Absent,
    KeyedSetting,
    Members,
    OrderedSetting,
    Values,
)

# The loggers of the machinery on either side.
_STAYS = frozenset({"ray", "ipyray", "ipyray_runtime", "IPKernelApp", "traitlets", "tornado"})
_STYLES = {logging.StrFormatStyle: "{", logging.StringTemplateStyle: "$"}
_DEFAULTS: Values = {"level": logging.NOTSET, "propagate": True, "disabled": False, "handlers": ()}

_known_loggers: tuple[int, list[logging.Logger], list[str]] = (-1, [], [])


class _Handler(NamedTuple):
    target: str  # "stdout", "stderr" or the absolute path of a file
    level: int
    layout: tuple[str | None, str | None, Any] | None  # format, date format, style


def _describe(handler: logging.Handler, *, loosely: bool) -> _Handler | None:
    """Only a plain handler can be made again. `loosely` takes a subclass for its plain base."""
    formatter = handler.formatter
    if not loosely and (
        type(handler) not in (logging.StreamHandler, logging.FileHandler)
        or type(formatter) not in (type(None), logging.Formatter)
    ):
        return None
    if isinstance(handler, logging.FileHandler):
        target = handler.baseFilename
    else:
        target = str(getattr(getattr(handler, "stream", None), "name", "")).strip("<>")
        if target not in ("stdout", "stderr"):
            return None
    if not isinstance(formatter, logging.Formatter):
        return _Handler(target, handler.level, None)
    layout = formatter._fmt, formatter.datefmt, _STYLES.get(type(formatter._style), "%")
    return _Handler(target, handler.level, layout)


def _build(wanted: _Handler) -> logging.Handler:
    handler: logging.Handler
    if wanted.target in ("stdout", "stderr"):
        handler = logging.StreamHandler(getattr(sys, wanted.target))
    else:
        handler = logging.FileHandler(wanted.target, encoding="utf-8")
    handler.setLevel(wanted.level)
    if wanted.layout is not None:
        handler.setFormatter(logging.Formatter(*wanted.layout, validate=False))
    return handler


def _loggers() -> list[logging.Logger]:
    global _known_loggers
    registry = logging.root.manager.loggerDict
    count, loggers, placeholders = _known_loggers
    # A placeholder becomes a logger without making the registry any longer.
    kinds = set(map(type, map(registry.get, placeholders)))
    if count != len(registry) or not kinds <= {logging.PlaceHolder}:
        ours = {name: it for name, it in list(registry.items()) if name.split(".")[0] not in _STAYS}
        loggers = [logging.root, *(it for it in ours.values() if isinstance(it, logging.Logger))]
        placeholders = [name for name, it in ours.items() if not isinstance(it, logging.Logger)]
        _known_loggers = len(registry), loggers, placeholders
    return loggers


_LOGGER_STATE = operator.attrgetter("level", "propagate", "disabled", "handlers")
_HANDLER_STATE = operator.attrgetter("level", "formatter")
_last_logging: tuple[object, list[logging.Handler], Values] = (None, [], {})


def _read_logging() -> Values:
    # torch alone has a hundred loggers, so first find out quickly whether any has changed.
    global _last_logging
    loggers, disable = _loggers(), logging.root.manager.disable
    last, handlers, values = _last_logging
    if last != (disable, [*map(_LOGGER_STATE, loggers)], [*map(_HANDLER_STATE, handlers)]):
        states = [(*state[:3], list(state[3])) for state in map(_LOGGER_STATE, loggers)]
        handlers = [handler for state in states for handler in state[3]]
        values = _describe_loggers(loggers)
        _last_logging = (disable, states, [*map(_HANDLER_STATE, handlers)]), handlers, values
    return values


def _describe_loggers(loggers: list[logging.Logger]) -> Values:
    values: Values = {("root", "disable"): logging.root.manager.disable}
    for logger in loggers:
        for attribute in ("level", "propagate", "disabled"):
            if (value := getattr(logger, attribute)) != _DEFAULTS[attribute]:
                values[logger.name, attribute] = value
        if logger.handlers:
            described = [_describe(it, loosely=logger is logging.root) for it in logger.handlers]
            if any(described):
                values[logger.name, "handlers"] = tuple(filter(None, described))
    values["root", "level"] = logging.root.level
    return values


def _put_logging(key: tuple[str, str], value: Any) -> None:
    logger, attribute = logging.getLogger(key[0]), key[1]
    if value is Absent.KEY:
        value = _DEFAULTS[attribute]
    if attribute == "disable":
        logging.disable(value)
    elif attribute == "level":
        logger.setLevel(value)
    elif attribute == "handlers":
        _put_handlers(logger, list(value))
    else:
        setattr(logger, attribute, value)


def _put_handlers(logger: logging.Logger, missing: list[_Handler]) -> None:
    # Latest first: of two equal handlers, the one that a library holds on to is the later.
    for handler in logger.handlers[::-1]:
        described = _describe(handler, loosely=logger is logging.root)
        if described in missing:
            missing.remove(described)
        elif described is not None:
            logger.removeHandler(handler)
            handler.close()
    for wanted in missing:
        logger.addHandler(_build(wanted))


class _ByName(type):
    """Matches a warning category by its name, so that a filter imports no library."""

    def __subclasscheck__(cls, other: type) -> bool:
        name = cls.__module__, cls.__qualname__
        return any((base.__module__, base.__qualname__) == name for base in other.__mro__)


def _describe_pattern(pattern: re.Pattern[str] | str | None) -> tuple[str, int] | str | None:
    return (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else pattern


def _build_pattern(pattern: tuple[str, int] | str | None) -> re.Pattern[str] | str | None:
    return re.compile(*pattern) if isinstance(pattern, tuple) else pattern


def _describe_filter(entry: Members) -> Members:
    action, message, category, module, line = entry
    names = category.__module__, category.__qualname__
    return action, _describe_pattern(message), names, _describe_pattern(module), line


@functools.lru_cache(maxsize=1024)
def _build_filter(described: Members) -> Members:
    action, message, (home, name), module, line = described
    category = getattr(builtins, name, None) if home == "builtins" else None
    category = category or _ByName(name, (Warning,), {"__module__": home, "__qualname__": name})
    return action, _build_pattern(message), category, _build_pattern(module), line


@functools.lru_cache(maxsize=1)
def _describe_filters(entries: Members) -> Members:
    return tuple(dict.fromkeys(map(_describe_filter, entries)))


def _read_filters() -> Members:
    return _describe_filters(tuple[Any, ...](warnings.filters))


def _write_filters(filters: Members) -> None:
    real = {_describe_filter(entry): entry for entry in warnings.filters}
    warnings.filters[:] = [real.get(it) or _build_filter(it) for it in filters]  # type: ignore[index]
    forget_warnings()


def forget_warnings() -> None:
    """Let a warning that is shown once be shown again."""
    warnings._filters_mutated()  # type: ignore[attr-defined]


_FILTERS_AT_START = frozenset(_read_filters())


@functools.lru_cache(maxsize=8)
def _merge_filters(own: Members, notebook: Members) -> Members:
    imported = (it for it in own if it not in _FILTERS_AT_START and it not in notebook)
    return (*imported, *notebook)


LOGGING = KeyedSetting("logging", _read_logging, _put_logging)
WARNINGS = OrderedSetting("warnings", _read_filters, _write_filters, _merge_filters)
