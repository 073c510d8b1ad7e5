"""Pins what users can name: signatures, flags and settings by the pages that are generated from
the code, and the rest by the lists here."""

import argparse
import json
import os
import subprocess
import sys

import pytest
from tornado import web

import ipyray
from docs import generate
from ipyray import errors
from ipyray.cli import main
from ipyray.magics import actor, cluster
from ipyray_lab import handlers
from tests.manual import DOCS

CLUSTER_VERBS = """start attach status nodes actors memory list logs stop restart detach add-node
    kill-node put get"""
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


def test_the_generated_pages_are_current():
    for path, text in generate.pages().items():
        assert path.read_text() == text, "if the change is meant, run `make reference`"


def test_the_only_public_modules_are_errors_and_tune():
    assert set(ipyray.__all__) - generate.exported(ipyray).keys() == {"errors", "tune"}
    assert dir(ipyray) == sorted(ipyray.__all__)


def test_no_class_inherits_a_public_name_that_the_page_lacks():
    kinds = [it for it in generate.exported(ipyray).values() if isinstance(it, type)]
    for kind in kinds:
        nodes = [generate.definition(base) for base in kind.__mro__ if base in kinds]
        listed = {generate.name_of(it) for node in nodes for it in generate.public_members(node)}
        assert {name for name in dir(kind) if not name.startswith("_")} <= listed, kind


def test_each_error_has_its_advice():
    page = (DOCS / "errors.md").read_text()
    assert [name for name in errors.__all__ if f"| `{name}`" not in page] == []


def test_the_verbs_of_cluster_and_actor():
    assert cluster.VERBS.keys() == set(CLUSTER_VERBS.split())
    assert tuple(actor.VERBS) == ("list", "kill", "restart", "logs")
    page = (DOCS / "cluster.md").read_text()
    assert [it for it in cluster.VERBS if f"`{it}`" not in page and f"`{it} " not in page] == []


def test_the_command_has_the_verbs_and_flags_of_cluster(monkeypatch):
    parsers = []

    def stop_at_parsing(parser, _):
        parsers.append(parser)
        raise SystemExit

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop_at_parsing)
    with pytest.raises(SystemExit):
        main([])
    (commands,) = (action.choices for action in parsers[0]._actions if action.choices)
    assert commands.keys() - cluster.VERBS.keys() == {"serve", "why", "doctor"}
    for verb, grammar in cluster.VERBS.items():
        spellings = {name for action in commands[verb]._actions for name in action.option_strings}
        of_magic = {name for flag in grammar.flags for name in flag.names.split()}
        assert spellings == of_magic | {"--name", "-h", "--help"}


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
        "line": ["actor", "autoremote", "cluster", "remote", "tune", "why"],
        "cell": ["actor", "local", "remote", "tune"],
    }
    assert heavy == []
    assert not (tmp_path / "home").exists()
