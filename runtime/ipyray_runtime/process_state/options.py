"""Display and arithmetic options of libraries. Each is touched only once it has been imported."""

import sys
import warnings
from typing import Any

from ipyray_runtime.process_state.setting import Absent, KeyedSetting, Values

INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
_INLINE_MODULE = INLINE_BACKEND.removeprefix("module://")
# A notebook that chose one of these shows no figures. Any other choice means inline on a worker.
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_RC_STAYS = ("backend", "backend_fallback", "interactive")
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")

_modules: dict[str, Any] = sys.modules


def _put_print_option(key: str, value: Any) -> None:
    numpy = _modules["numpy"]
    # Each call resets these two unless it is given them.
    options = numpy.get_printoptions()
    sticky = {name: options[name] for name in ("formatter", "override_repr") if name in options}
    numpy.set_printoptions(**{**sticky, key: value})


def _read_pandas() -> Values:
    # `get_option` takes a pattern and warns of old names: far too slow for every option.
    values: Values = {}
    branches = [("", _modules["pandas._config.config"]._global_config)]
    for prefix, branch in branches:
        for name, value in branch.items():
            if type(value) is dict:
                branches.append((f"{prefix}{name}.", value))
            else:
                values[prefix + name] = value
    return values


def _put_pandas(key: str, value: Any) -> None:
    if value is not Absent.KEY:
        with warnings.catch_warnings(action="ignore"):
            _modules["pandas"].set_option(key, value)


_last_rc: tuple[Values, Values] = ({}, {})


def _read_rc() -> Values:
    global _last_rc
    now = _modules["matplotlib"].rcParams
    if not dict.__eq__(_last_rc[0], now):
        # Lists are copied, as people change them in place: `rcParams["font.serif"].insert(...)`.
        copy = {key: it.copy() if type(it) is list else it for key, it in dict.items(now)}
        _last_rc = copy, {key: copy[key] for key in copy if key not in _RC_STAYS}
    return _last_rc[1]


def _put_rc(key: str, value: Any) -> None:
    if value is not Absent.KEY:
        with warnings.catch_warnings(action="ignore"):
            _modules["matplotlib"].rcParams[key] = value


def _read_backend() -> Values:
    name = str(dict.get(_modules["matplotlib"].rcParams, "backend")).lower()
    return {"name": name} if name in _FILE_BACKENDS else {}


def _put_backend(_: str, name: str | Absent) -> None:
    backend = INLINE_BACKEND if name is Absent.KEY else name
    _modules["matplotlib"].rcParams["backend"] = backend
    if "matplotlib.pyplot" in _modules:
        _modules["matplotlib.pyplot"].switch_backend(backend)


def _read_inline() -> Values:
    config = _modules[_INLINE_MODULE].InlineBackend.instance()
    return {
        "figure_formats": set(config.figure_formats),
        "print_figure_kwargs": dict(config.print_figure_kwargs),
        "interactive": _modules["matplotlib"].is_interactive(),
    }


def _put_inline(key: str, value: Any) -> None:
    if key == "interactive":
        _modules["matplotlib"].interactive(value)
    else:
        setattr(_modules[_INLINE_MODULE].InlineBackend.instance(), key, value)


def _read_torch() -> Values:
    torch = _modules["torch"]
    return {
        **{key: getattr(torch._tensor_str.PRINT_OPTS, key) for key in _TORCH_PRINT_OPTIONS},
        "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "gradients": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
    }


_TORCH_PRINT_OPTIONS = ("precision", "threshold", "edgeitems", "linewidth", "sci_mode")


def _put_torch(key: str, value: Any) -> None:
    torch = _modules["torch"]
    if key == "dtype":
        torch.set_default_dtype(getattr(torch, value))
    elif key == "gradients":
        torch.set_grad_enabled(value)
    elif key == "deterministic":
        torch.use_deterministic_algorithms(value)
    else:
        setattr(torch._tensor_str.PRINT_OPTS, key, value)


def _read_decimal() -> Values:
    context = _modules["decimal"].getcontext()
    values = {field: getattr(context, field) for field in _DECIMAL_FIELDS}
    for field in ("traps", "flags"):
        signals = getattr(context, field).copy()
        values[field] = [signal.__name__ for signal in signals if signals[signal]]
    return values


def _put_decimal(key: str, value: Any) -> None:
    context = _modules["decimal"].getcontext()
    if key in _DECIMAL_FIELDS:
        setattr(context, key, value)
    else:
        signals = getattr(context, key)
        for signal in list(signals):
            signals[signal] = signal.__name__ in value


OPTIONS = (
    KeyedSetting(
        "numpy.print", "numpy", lambda: _modules["numpy"].get_printoptions(), _put_print_option
    ),
    KeyedSetting(
        "numpy.errors",
        "numpy",
        lambda: _modules["numpy"].geterr(),
        lambda key, value: _modules["numpy"].seterr(**{key: value}),
    ),
    KeyedSetting("pandas", "pandas", _read_pandas, _put_pandas),
    KeyedSetting("matplotlib.rc", "matplotlib", _read_rc, _put_rc),
    KeyedSetting("matplotlib.backend", "matplotlib", _read_backend, _put_backend, returns=False),
    KeyedSetting("matplotlib.inline", _INLINE_MODULE, _read_inline, _put_inline),
    KeyedSetting("torch", "torch", _read_torch, _put_torch),
    KeyedSetting("decimal", "decimal", _read_decimal, _put_decimal),
    KeyedSetting(
        "sklearn",
        "sklearn",
        lambda: _modules["sklearn"].get_config(),
        lambda key, value: _modules["sklearn"].set_config(**{key: value}),
    ),
)
