"""Each parameter in docs/api.md is given in some call of the tests."""

import ast
import re
import textwrap
from pathlib import Path

import ipyray
from docs import generate
from ipyray import tune
from tests.harness import ROOT

# Reading every test would take many seconds.
CALLERS = [
    *(f"end_to_end/{folder}/test_*.py" for folder in ("api", "ssh", "slurm")),
    "end_to_end/remote/test_setups.py",
    "kernel_ext/sweeps/test_comparison.py",
]
MODULES = {
    "ipyray.": generate.exported(ipyray).values(),
    "tune.": generate.exported(tune).values(),
    "": generate.RETURNED,
}


def functions():
    """Each one's label, a pattern for how a call names it, and its definition."""
    for module, things in MODULES.items():
        for node in map(generate.definition, things):
            if isinstance(node, ast.FunctionDef):
                yield module + node.name, re.escape(module + node.name), node.args
                continue
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and is_called(method):
                    del (method.args.posonlyargs or method.args.args)[0]
                    pattern = rf"(?!ipyray\.\w+$).*\.{method.name}"
                    yield f"{node.name}.{method.name}", pattern, method.args


def is_called(method):
    marks = map(ast.unparse, method.decorator_list)
    return not method.name.startswith("_") and "property" not in marks


def calls_in(source):
    """Those in the strings too, which are the notebooks' cells."""
    try:
        tree = ast.parse(textwrap.dedent(source))
    except SyntaxError:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield node
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "(" in node.value:
            yield from calls_in(node.value)


def uncalled(sources):
    calls = [(ast.unparse(call.func), call) for source in sources for call in calls_in(source)]
    missing = []
    for label, pattern, parameters in functions():
        own = [call for name, call in calls if re.fullmatch(pattern, name)]
        positional = [it.arg for it in (*parameters.posonlyargs, *parameters.args)]
        given = {keyword.arg for call in own for keyword in call.keywords}
        given.update(name for call in own for name in positional[: len(call.args)])
        wanted = [*positional, *(it.arg for it in parameters.kwonlyargs)]
        missing += [f"{label}({name}=)" for name in wanted if name not in given]
        missing += [] if own else [f"{label}()"]
    return missing


def test_no_function_and_no_parameter_is_left_out():
    files = [file for pattern in CALLERS for file in (ROOT / "tests").glob(pattern)]
    assert uncalled(file.read_text() for file in files if file != Path(__file__)) == []


def test_a_keyword_that_no_call_gives_is_found():
    missing = uncalled(["notebook.run('ipyray.remote(f, cpus=1)')"])
    assert {"ipyray.remote(on=)", "ipyray.actor(cpus=)", "RemoteFunction.remote()"} <= set(missing)
    assert {"ipyray.remote(cpus=)", "ipyray.remote(function=)"}.isdisjoint(missing)
