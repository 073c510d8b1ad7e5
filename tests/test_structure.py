"""Rules for the source that no linter has. `make lint` checks the layers."""

import ast
import collections
from pathlib import Path

import grimp

from tests.harness import ROOT

PACKAGES = [
    ROOT / "kernel_ext/ipyray",
    ROOT / "runtime/ipyray_runtime",
    ROOT / "labextension/ipyray_lab",
]
SOURCES = {
    path.relative_to(package.parent): ast.parse(path.read_text())
    for package in PACKAGES
    for path in package.rglob("*.py")
    if "_pb2" not in path.name
}
# Run as bare scripts, with nothing of ipyray's to import.
WITHOUT_A_LOG = {"worker_parent.py", "private_setup_worker.py"}


def nodes(kind):
    return [(p, n) for p, tree in SOURCES.items() for n in ast.walk(tree) if isinstance(n, kind)]


def test_no_public_class_name_is_defined_twice():
    counts = collections.Counter(node.name for _, node in nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []


def test_no_folder_holds_more_than_25_modules():
    counts = collections.Counter(path.parent for path in SOURCES)
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


def test_no_more_than_three_files_import_each_other():
    """Imports inside functions, and those for type checkers, count too."""
    graph = grimp.build_graph(*(package.name for package in PACKAGES), cache_dir=None)
    entry = "ipyray_runtime.engine.tasks"  # the entry point for workers
    for module in graph.find_modules_directly_imported_by(entry):
        graph.remove_import(importer=entry, imported=module)
    reaches = {module: graph.find_upstream_modules(module) for module in graph.modules}
    cycles = {
        frozenset({module, *(other for other in reached if module in reaches[other])})
        for module, reached in reaches.items()
    }
    assert [sorted(cycle) for cycle in cycles if len(cycle) > 3] == []


def swallows(handler):
    """It catches everything, or does nothing, and neither raises, logs nor uses the exception."""
    inside = [node for statement in handler.body for node in ast.walk(statement)]
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in inside}
    if names & {handler.name or "", "ignored", "logger"} or ast.Raise in map(type, inside):
        return False
    caught = ast.unparse(handler.type) if handler.type else "BaseException"
    idle = all(isinstance(statement, ast.Pass | ast.Continue) for statement in handler.body)
    return idle or caught in ("Exception", "BaseException")


def test_nothing_swallows_an_exception_without_a_line_in_the_log():
    assert [
        f"{path}:{handler.lineno}"
        for path, handler in nodes(ast.ExceptHandler)
        if swallows(handler) and Path(path).name not in WITHOUT_A_LOG
    ] == []
