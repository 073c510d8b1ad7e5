"""Docstring examples, read from the installed libraries."""

import ast
import doctest
import importlib
import inspect
import re
import warnings
from dataclasses import dataclass

NUMPY = ("numpy", "numpy.ma", "numpy.linalg", "numpy.fft", "numpy.random", "numpy.polynomial")
NUMPY += ("numpy.char", "numpy.strings", "numpy.rec", "numpy.lib.scimath", "numpy.lib.recfunctions")
NUMPY += tuple(
    f"numpy.polynomial.{kind}"
    for kind in (
        "polynomial",
        "chebyshev",
        "legendre",
        "laguerre",
        "hermite",
        "hermite_e",
        "polyutils",
    )
)
NUMPY += (
    "numpy.testing",
    "numpy.lib",
    "numpy.lib.stride_tricks",
    "numpy.lib.array_utils",
    "numpy.dtypes",
    "numpy.exceptions",
)
STANDARD_LIBRARY = (
    "builtins",
    "collections",
    "_pydecimal",
    "difflib",
    "enum",
    "fractions",
    "heapq",
    "ipaddress",
    "inspect",
    "json",
    "http.cookies",
    "pickletools",
    "statistics",
    "textwrap",
    "typing",
    "uuid",
)
MODULES = (*NUMPY, *STANDARD_LIBRARY)

# Examples that use the network or a terminal, draw, time themselves, or show uninitialised memory.
_UNSUITABLE = re.compile(
    r"://|DataSource|fetch_|datasets|download|\binput\(|\bhelp\(|matplotlib|\bplt\b|\.plot\b"
    r"|timeit|\bmeasure\(|\bempty(_like)?\(|ndarray\(|recarray\(|masked_all|\.test\("
)
_ALIASES = {"numpy": "np", "pandas": "pd", "networkx": "nx"}


@dataclass(frozen=True)
class Example:
    """One docstring. `setup` runs in the notebook, and gives it the names that it assumes."""

    name: str
    setup: str
    statements: tuple[str, ...]


def examples(modules=MODULES):
    seen = set()
    for module in modules:
        for name, text in _docstrings(importlib.import_module(module)):
            statements = _statements(text)
            if statements and statements not in seen:
                seen.add(statements)
                yield Example(name, _setup(module), statements)


def _docstrings(module):
    yield module.__name__, module.__doc__
    for name, value in _members(module):
        if inspect.ismodule(value):
            continue
        yield f"{module.__name__}.{name}", getattr(value, "__doc__", None)
        for attribute, member in _members(value) if inspect.isclass(value) else ():
            yield f"{module.__name__}.{name}.{attribute}", getattr(member, "__doc__", None)


def _members(owner):
    with warnings.catch_warnings(action="ignore"):
        return [(name, getattr(owner, name, None)) for name in dir(owner) if name[0] != "_"]


def _statements(text):
    if not isinstance(text, str):
        return ()
    try:
        sources = [example.source for example in doctest.DocTestParser().get_examples(text)]
        with warnings.catch_warnings(action="ignore"):
            sources = [source for source in sources if ast.parse(source).body]
    except (ValueError, SyntaxError):
        return ()
    if any(map(_UNSUITABLE.search, sources)):
        return ()
    sources = [source.replace("'/tmp/", "'") for source in sources]
    # An unseeded generator gives the same small integer twice often enough to look repeatable.
    return tuple(re.sub(r"(default_rng|RandomState)\(\)", r"\1(0)", source) for source in sources)


def _setup(module):
    package = module.partition(".")[0]
    lines = ["import random; random.seed(0); del random", f"import {module}"]
    if package in _ALIASES:
        lines.append(f"import {package} as {_ALIASES[package]}")
    if module in STANDARD_LIBRARY:
        # The pure-Python module has the docstrings, and people use the one in C.
        lines.append(f"from {module.replace('_pydecimal', 'decimal')} import *")
        lines.append("import decimal; decimal.setcontext(decimal.Context())")
    else:
        lines.append("import numpy as np; np.random.seed(0); np.seterr('warn', under='ignore')")
        lines.append(
            "np.set_printoptions(8, 1000, 3, 75, False, 'nan', 'inf', None, '-', 'maxprec')"
        )
    if package == "torch":
        lines.append("from torch import nn; import torch.nn.functional as F; torch.manual_seed(0)")
    return "\n".join([*lines, "pass"])
