"""Each parameter in docs/api.md is given in some call of the tests here, of ssh or of Slurm."""

import ast
import re
import textwrap
from pathlib import Path

from tests.kernel_ext.test_public_api import documented

MODULES = {"`ipyray`": "ipyray.", "`ipyray.tune`": "tune.", "Returned types": ""}


def functions():
    """Each one's label, a pattern for how a call names it, and its definition."""
    for heading, module in MODULES.items():
        for name, node in documented(heading).items():
            if isinstance(node, ast.FunctionDef):
                yield module + name, re.escape(module + name), node.args
                continue
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and not method.name.startswith("__"):
                    del (method.args.posonlyargs or method.args.args)[0]
                    yield (
                        f"{name}.{method.name}",
                        rf"(?!ipyray\.\w+$).*\.{method.name}",
                        method.args,
                    )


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
    here = Path(__file__)
    folders = [here.parent.with_name(name) for name in ("api", "ssh", "slurm")]
    files = [file for folder in folders for file in folder.glob("test_*.py")]
    assert uncalled(file.read_text() for file in files if file != here) == []


def test_a_keyword_that_no_call_gives_is_found():
    missing = uncalled(["notebook.run('ipyray.remote(f, cpus=1)')"])
    assert {"ipyray.remote(on=)", "ipyray.actor(cpus=)", "RemoteFunction.remote()"} <= set(missing)
    assert {"ipyray.remote(cpus=)", "ipyray.remote(function=)"}.isdisjoint(missing)
