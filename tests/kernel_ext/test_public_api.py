"""Pins what users can name: Python signatures by docs/api.md, and the rest by the lists here."""

import argparse
import ast
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tornado import web

import ipyray
from ipyray import errors, tune
from ipyray.cli import main
from ipyray.magics import actor, cluster, remote, why
from ipyray.magics import tune as tune_magic
from ipyray.session.settings import Ipyray
from ipyray.sweeps.rollout import Episode, Policy
from ipyray_lab import handlers
from ipyray_runtime.explain.explanation import Step

DOCS = Path(__file__).parents[2] / "docs"
# Public methods return these, although `ipyray` does not export them.
RETURNED = (Episode, Policy, Step, type(tune.get_context()))
PROTOCOLS = {"__await__", "__call__", "__getitem__", "__iter__", "__len__"}

# A flag's spellings are joined by "|", and "=" marks one that takes a value.
RESOURCES = "--cpus|--num-cpus= --gpus|--num-gpus= --memory= --resources="
SHARED = f"{RESOURCES} -i|--inputs|--input= --timeout= --pip= --env= --files= --force"
SHARED += " --gpu-type|--accelerator-type="
REMOTE = f"""{SHARED} -o|--outputs|--output= --keep= --bg|--noblock --map= --each-node --on=
    --ranks= --node= --retries|--max-retries= --isolate --trial= --dry-run"""
ACTOR = f"""{SHARED} --replicas|--num-replicas= --restarts|--max-restarts= --keep-state --node=
    --concurrency|--max-concurrency= --torchrun"""
TUNE = f"""{SHARED} --metric= --mode= --samples|--num-samples= --space|--param-space= --seed=
    --search|--search-alg= --scheduler= --concurrency|--max-concurrent-trials= --seeds= --stop=
    --budget|--time-budget-s= --retries|--max-failures= --keep= --tuner --bg|--noblock --resume
    --fresh --isolate --score= --grace|--grace-period= --patience= --unique --from= --track="""
MAGICS = [
    (remote.CELL, "remote.md", REMOTE),
    (remote.LINE, "remote.md", REMOTE),
    (actor.CELL, "actor.md", ACTOR),
    (actor.LINE, "actor.md", ""),
    (tune_magic.CELL, "tune.md", TUNE),
    (tune_magic.LINE, "tune.md", "--run="),
    (why.LINE, "why.md", "--report="),
]

PER_NODE = """--cpus|--num-cpus|--cpus-per-task= --gpus|--num-gpus|--gpus-per-node= --memory=
    --resources= --object-store|--object-store-memory="""
START = f"--name= --nodes|--num-nodes= {PER_NODE} --idle-timeout="
SSH = "--ssh= --python= --allow-public --workdir="
SLURM = """--slurm --time= --partition= --account= --qos= --sbatch= --before= --requeue=
    --bg|--background --dry-run"""
CLUSTER_VERBS = {
    "start": f"{START} {SSH} {SLURM}",
    "attach": "--name= --fingerprint= --token-file= --no-tls --idle-timeout=",
    "status": "",
    "nodes": "",
    "actors": "",
    "memory": "",
    "list": "",
    "logs": "-n|--lines=",
    "stop": "--name= -f|--force",
    "restart": f"{START} {SSH} {SLURM} -f|--force",
    "detach": "",
    "add-node": PER_NODE,
    "kill-node": "",
    "put": "-f|--force",
    "get": "-f|--force",
}
COMMANDS = {
    **{verb: f"--name= {flags}" for verb, flags in CLUSTER_VERBS.items()},
    "serve": f"""{START} --host|--ip= --port= --certificate|--cert= --key= --token-file= --no-tls
        --background""",
    "why": "--name|--cluster= --report=",
    "doctor": "",
}
SETTINGS = {"cluster": "default", "notebook": "", "cpus": 1, "max_fetch": "1GiB", "status_after": 2}
SETTINGS |= {"clusters": {}, "grace": "30m", "gpu_idle": "5m"}
ROUTES = {
    r"/base/ipyray/clusters": {"get", "post"},
    r"/base/ipyray/clusters/([\w-]+)/connect": {"post"},
    r"/base/ipyray/clusters/([\w-]+)/loss": {"get"},
    r"/base/ipyray/clusters/([\w-]+)/stop": {"post"},
    r"/base/ipyray/clusters/([\w-]+)/changes": {"get"},
    r"/base/ipyray/clusters/([\w-]+)/act": {"post"},
    r"/base/ipyray/clusters/([\w-]+)/sweeps/([\w-]+)/static/([\w-]+)": {"get"},
    r"/base/ipyray/bokeh\.js": {"get"},
}


def written(node):
    """As the page has it: with no quotes around types, and no module before `Size`."""
    for part in ast.walk(node):
        for field in ("annotation", "returns"):
            if isinstance(getattr(getattr(part, field, None), "value", None), str):
                setattr(part, field, ast.parse(getattr(part, field).value, mode="eval").body)
    return re.sub(r"\b(quantities|_current)\.|(?<=[a-z])_co\b", "", ast.unparse(node))


def outline(node):
    """A definition's public surface: one line for a function, and a sorted list for a class."""
    if isinstance(node, ast.AnnAssign):
        return [f"{node.target.id}: {written(node.annotation)}"]
    if isinstance(node, ast.FunctionDef):
        marks = {ast.unparse(decorator) for decorator in node.decorator_list}
        node.body, node.decorator_list = [ast.Expr(ast.Constant(...))], []
        line = " ".join(written(node).split())
        if "property" in marks:
            return [f"{node.name}: {written(node.returns)}"]
        return ["@classmethod " * ("classmethod" in marks) + line]
    members = [each for each in node.body if isinstance(each, ast.FunctionDef | ast.AnnAssign)]
    return sorted(line for each in members if is_public(each) for line in outline(each))


def is_public(member):
    name = member.target.id if isinstance(member, ast.AnnAssign) else member.name
    return name in PROTOCOLS or not name.startswith("_")


def documented(heading):
    """The definitions in the code blocks under one `##` heading of docs/api.md."""
    section = (DOCS / "api.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    return {node.name: node for block in blocks for node in ast.parse(block).body}


def exported(module):
    things = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if not inspect.ismodule(thing)}


@pytest.mark.parametrize(
    ("heading", "things"),
    [
        ("`ipyray`", exported(ipyray)),
        ("`ipyray.tune`", exported(tune)),
        ("Returned types", {kind.__name__: kind for kind in RETURNED}),
    ],
    ids=["ipyray", "tune", "returned"],
)
def test_the_page_has_every_name_with_its_signature(heading, things):
    defined = {name: ast.parse(inspect.getsource(it)).body[0] for name, it in things.items()}
    assert {name: outline(node) for name, node in documented(heading).items()} == {
        name: outline(node) for name, node in defined.items()
    }


def test_the_only_public_modules_are_errors_and_tune():
    assert set(ipyray.__all__) - exported(ipyray).keys() == {"errors", "tune"}
    assert dir(ipyray) == sorted(ipyray.__all__)


def test_no_class_inherits_a_public_name_that_the_page_lacks():
    pages = documented("`ipyray`")
    for name, kind in exported(ipyray).items():
        if isinstance(kind, type):
            bodies = [pages[each].body for each in (name, *map(ast.unparse, pages[name].bases))]
            listed = ast.unparse([member for body in bodies for member in body])
            public = [member for member in dir(kind) if not member.startswith("_")]
            assert [it for it in public if not re.search(rf"\b{it}[(:]", listed)] == [], name


def test_the_errors_and_their_bases():
    pages = documented("`ipyray.errors`")
    assert {name: list(map(ast.unparse, node.bases)) for name, node in pages.items()} == {
        name: [base.__name__ for base in kind.__bases__] for name, kind in exported(errors).items()
    }
    manual = (DOCS / "errors.md").read_text()
    assert [name for name in errors.__all__ if f"| `{name}`" not in manual] == []


def spelt(grammar):
    return {flag.names.replace(" ", "|") + "=" * bool(flag.read) for flag in grammar.flags}


def unmentioned(flags, *pages):
    """The flags whose first spelling none of the pages has."""
    text = "".join((DOCS / page).read_text() for page in pages)
    firsts = [re.split("[|=]", flag)[0] for flag in flags.split()]
    return [first for first in firsts if not re.search(rf"[`\[ ]{first}(?![\w-])", text)]


@pytest.mark.parametrize(("grammar", "page", "flags"), MAGICS, ids=[it[0].magic for it in MAGICS])
def test_a_magics_flags(grammar, page, flags):
    assert spelt(grammar) == set(flags.split())
    assert unmentioned(flags, page) == []


def test_the_verbs_of_cluster_and_actor():
    assert {verb: spelt(grammar) for verb, grammar in cluster.VERBS.items()} == {
        verb: set(flags.split()) for verb, flags in CLUSTER_VERBS.items()
    }
    assert actor.VERBS == ("list", "kill", "restart", "logs")
    manual = (DOCS / "cluster.md").read_text()
    assert [verb for verb in CLUSTER_VERBS if not re.search(f"`{verb}[` ]", manual)] == []


def test_the_commands_verbs_and_flags(monkeypatch):
    parsers = []

    def stop_at_parsing(parser, _):
        parsers.append(parser)
        raise SystemExit

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop_at_parsing)
    with pytest.raises(SystemExit):
        main([])
    (commands,) = (action.choices for action in parsers[0]._actions if action.choices)
    assert {
        verb: {
            "|".join(action.option_strings) + "=" * (action.nargs != 0)
            for action in command._actions
            if action.option_strings and action.dest != "help"
        }
        for verb, command in commands.items()
    } == {verb: set(flags.split()) for verb, flags in COMMANDS.items()}
    assert (
        unmentioned(
            " ".join(COMMANDS.values()), "cluster.md", "ssh.md", "slurm.md", "attach.md", "why.md"
        )
        == []
    )


def test_the_settings_and_their_defaults():
    traits = Ipyray.class_traits(config=True)
    assert {name: getattr(Ipyray(), name) for name in traits} == SETTINGS
    rows = re.findall(r"^\| `Ipyray\.(\w+)` \| `(.*?)` \|", (DOCS / "cluster.md").read_text(), re.M)
    assert {name: ast.literal_eval(default) for name, default in rows} == SETTINGS


def test_the_jupyter_servers_routes():
    verbs = {verb.lower() for verb in web.RequestHandler.SUPPORTED_METHODS}
    routes = handlers.routes("/base/", None)
    assert {path: verbs & vars(handler).keys() for path, handler, _ in routes} == ROUTES


LOAD = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
before = {kind: set(table) for kind, table in shell.magics_manager.magics.items()}
import ipyray
shell.run_line_magic("load_ext", "ipyray")
added = {k: sorted(set(table) - before[k]) for k, table in shell.magics_manager.magics.items()}
print(json.dumps([added, sorted({"ray", "pandas", "bokeh", "optuna"} & sys.modules.keys())]))
"""


def test_loading_adds_the_magics_and_imports_no_heavy_library(tmp_path):
    folders = {"IPYRAY_HOME": str(tmp_path / "home"), "IPYTHONDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", LOAD],
        cwd=tmp_path,
        env=os.environ | folders,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    magics, heavy = json.loads(done.stdout)
    assert magics == {
        "line": ["actor", "cluster", "remote", "tune", "why"],
        "cell": ["actor", "remote", "tune"],
    }
    assert heavy == []
    assert not (tmp_path / "home").exists()
