"""These tests are cells that assert, so that each call reads as a user would write it."""

import textwrap

import pytest

HELPERS = """
import os, time
from pathlib import Path
from pytest import raises
import ipyray
from ipyray import errors, tune

def reserved(*_):
    import ray
    return ray.get_runtime_context().get_assigned_resources()

def first_time(name):
    with open(name, "a") as file:
        return file.tell() == 0 and file.write("x")

def until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
"""


@pytest.fixture
def checker():
    def on(notebook):
        notebook.run(HELPERS)
        return lambda cell: notebook.run(textwrap.dedent(cell), timeout=400)

    return on


@pytest.fixture
def check(checker, notebook):
    """Runs a cell on the shared cluster."""
    return checker(notebook)
