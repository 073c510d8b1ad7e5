"""Kernels and clusters for tests. Those that break nothing share one cluster of 2 CPUs."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import ROOT, Notebook, command, stop_clusters

_numbers = itertools.count()

# A run that was started with `&` ignores SIGINT, and some tests interrupt their own process.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The same examples in each run, and no verdict on speed: other tests share the machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """An IPYRAY_HOME whose default cluster is running."""
    home = tmp_path_factory.mktemp("shared-home")
    try:
        command(home, "start", "--cpus", "2", "--resources", "token=1", "--idle-timeout", "2h")
        yield home
    finally:
        stop_clusters(home)


@pytest.fixture(scope="module")
def module_notebook(shared_home, tmp_path_factory):
    notebook = Notebook(shared_home, tmp_path_factory.mktemp("notebook"))
    notebook.run("%cluster start")
    yield notebook
    notebook.close()


@pytest.fixture
def notebook(module_notebook):
    """A kernel on the shared cluster, with no variables. A module's tests share its process."""
    yield module_notebook
    module_notebook.interrupt()
    module_notebook.attempt("pass")
    module_notebook.run(_TIDY.format(folder=str(module_notebook.folder)))


_TIDY = """
from ipyray import session as _session
from ipyray_runtime.protocol import actions as _actions
_connection = _session.current().connection()
for _held in _connection.find():
    if _held.kind == _held.ACTOR and _held.state != "dead":
        _connection.client.act(_actions.kill_actor(actor=_held.name, notebook=_connection.notebook))
    elif _held.kind == _held.JOB:
        _connection.client.act(_actions.cancel_job(job=_held.key))
%reset -f
import ipyray
__import__("os").chdir({folder!r})
"""


@pytest.fixture
def home(tmp_path):
    """An IPYRAY_HOME of the test's own. Its clusters are stopped afterwards."""
    yield tmp_path / "home"
    stop_clusters(tmp_path / "home")


@pytest.fixture
def open_notebook(tmp_path, home):
    """Opens new kernels, with ipyray loaded and no cluster chosen; by default under `home`."""
    opened = []

    def open_one(home=home, folder=None, **options):
        opened.append(Notebook(home, folder or tmp_path / f"notebook-{next(_numbers)}", **options))
        return opened[-1]

    yield open_one
    for notebook in opened:
        notebook.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Groups for xdist's two lanes. Each lane takes a large group, and then whatever is left.

    A folder's tests stay together, in random order too, so that its fixtures are set up once. An
    idle cluster costs CPU, so the shared one starts after the browser's tests.
    """
    folders = list(dict.fromkeys(item.path.parent for item in items))
    items.sort(key=lambda item: (_folder_of(item) != "browser", folders.index(item.path.parent)))
    for item in items:
        if not item.get_closest_marker("xdist_group") and (group := _group_of(item)):
            item.add_marker(pytest.mark.xdist_group(group))


def _group_of(item):
    folder = _folder_of(item)
    if folder == "browser" or "shared_home" in item.fixturenames:
        return "shared"
    if folder in ("faults", "network", "ssh", "slurm"):
        return "heavy"  # They take much of the machine's memory, so they never run side by side.
    if folder == "stored" or item.path.is_relative_to(ROOT / "tests/end_to_end"):
        return folder
    return None


def _folder_of(item):
    return item.path.parent.name


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture
def run_script(tmp_path):
    """Runs a plain Python program, which must succeed and leave stderr empty; gives its output."""

    def run(home, source):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        environment = {**os.environ, "IPYRAY_HOME": str(home)}
        done = subprocess.run(
            [sys.executable, script],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
