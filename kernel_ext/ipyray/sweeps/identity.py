"""What makes a run itself: digests, under the words by which a change is reported."""

import ast
import hashlib
import os
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import psutil

from ipyray.cells import setups
from ipyray.cells.request import Code, Request
from ipyray.handles.actor import Actor, ActorGroup
from ipyray.session import plain_ray
from ipyray.sweeps.options import Options
from ipyray_runtime import process_state, shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import process
from ipyray_runtime.process_state.sources import imports_in
from ipyray_runtime.sweeps.trial_spec import FUNCTION, SPACE

_SEARCH = "__ipyray_search__"
_SCHEDULER = "__ipyray_scheduler__"
_EDIT = "__ipyray_edit__"
_LOOKUP = re.compile(r"\b(?:environ\[|environ\.get\(|getenv\()'(\w+)'")
# Optuna's genetic samplers hold a lock. The loop's copy of one gets a lock of its own.
NEW_LOCKS: dict[type, Any] = {type(threading.Lock()): lambda _: (threading.Lock, ())}
_TITLES = {
    SPACE: "--space",
    FUNCTION: "the function",
    _SEARCH: "--search",
    _SCHEDULER: "--scheduler",
}


def identify(
    code: Code, request: Request, options: Options, given: Iterable[str]
) -> dict[str, str]:
    """`given`: variables that a trial gets from the sweep, whatever the notebook has."""
    identity = {
        # Not `ast.dump`, whose text changes with Python's version.
        "the cell": _digest(ast.unparse(ast.parse(code.source)).encode()),
        "--metric": _text(options.metric and list(options.objectives())),
        "--mode": _text(options.mode),
        "--seed": str(options.seed),
        "--seeds": str(options.seeds),
        "--stop": str(sorted(options.stop.items())),
        "--space": "",
    }
    # A flag counts only where it is given, so that a run from before it existed is still found.
    later = {"--tuner": "given" * options.tuner, "--grace": str(options.grace or "")}
    later["--score"] = options.score if options.score != "last" else ""
    identity |= {flag: value for flag, value in later.items() if value}
    hidden = dict(code.hidden)
    for name, choice in ((_SEARCH, options.search), (_SCHEDULER, options.scheduler)):
        if isinstance(choice, str):
            identity[_TITLES[name]] = choice
        else:
            hidden[name] = choice
    for name, digest in _digests(request, request.sent.sizes, hidden).items():
        if name not in given:
            identity[_TITLES.get(name, f"`{name}`")] = digest
    sources = process_state.local_sources(request.modules, code.source)
    identity |= _edits(request, code.source, sources)
    for name, setup in setups.active.items():
        identity[f"the setup `{name}`"] = _digest(setup.fingerprint)
        sources |= process_state.local_sources(setup.modules, setup.source)
    for name, source in sources.items():
        if not name.startswith("ipyray"):  # local in an editable install
            identity[f"the module `{name}`"] = _digest(source)
    return identity


def environment(pinned: Mapping[str, str], salt: str) -> dict[str, str]:
    """A digest of each variable that the notebook has set or deleted, or that `--env` has pinned.

    What the kernel inherited does not reach the trials, and much of it is new in each kernel.
    """
    changes = process.ENVIRONMENT.diff(psutil.Process().environ(), dict(os.environ))
    return {
        name: _digest(ascii((salt, name, value)).encode())
        for name, value in (changes | dict(pinned)).items()
        if not process.stays(os.fsencode(name)) and name.isprintable()
    }


def read_by_imports(code: Code, request: Request) -> list[str]:
    """Environment variables that local modules read on import, which is before a trial begins."""
    names = []
    for name, source in process_state.local_sources(request.modules, code.source).items():
        if not name.startswith("ipyray") and (b"environ" in source or b"getenv" in source):
            with suppress(SyntaxError, ValueError):  # Only its compiled code is left.
                tree = ast.parse(source)
                for node in ast.walk(tree):
                    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                        node.body = []
                names += _LOOKUP.findall(ast.unparse(tree))
    return names


def _digests(request: Request, inputs: Iterable[str], hidden: dict[str, Any]) -> dict[str, str]:
    namespace = request.namespace
    # An actor is the same input after a restart, although its handle names another cluster.
    by_name: dict[type, Any] = dict.fromkeys(
        (Actor, ActorGroup), lambda actor: (str, (actor._ipyray_address.name,))
    )
    # Functions are recognised as the notebook's by this very dict, so a copy would not do.
    namespace.update(hidden)
    try:
        names = [*inputs, *hidden]
        return shipping.stable_digests(
            names, namespace, reducers={**plain_ray.reducers(), **by_name, **NEW_LOCKS}
        )
    finally:
        for name in hidden:
            del namespace[name]


def _edits(request: Request, source: str, local_modules: Iterable[str]) -> dict[str, str]:
    """What the notebook has set in the packages that the cell reaches."""
    modules = (*request.modules, *local_modules, *imports_in(source.encode(), ""))
    edits = process_state.deliberate_edits({module.partition(".")[0] for module in modules})
    digests = {}
    for label, value in edits.items():
        with suppress(NotSerializable):  # it does not reach the trials either
            found = _digests(request, [], {_EDIT: value})
            digests[label] = _digest(repr(sorted(found.items())).encode())
    return digests


def _text(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()
