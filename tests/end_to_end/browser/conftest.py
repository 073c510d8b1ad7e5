"""One JupyterLab, browser and cluster serve all the tests of this folder."""

import itertools

import pytest

from ipyray_runtime import registry
from ipyray_runtime.cluster.shutdown import shut_down
from tests.end_to_end.browser.lab import PATIENCE_SECONDS, Lab, Server, chromium_path
from tests.end_to_end.browser.stand_in import StandIn

START = "%load_ext ipyray\n%cluster start --cpus 2 --object-store 80MB"
_numbers = itertools.count(100)


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views-home")
    yield folder
    for cluster in folder.glob("clusters/*"):
        if record := registry.read(cluster):
            shut_down(record, "the tests have ended")


@pytest.fixture(scope="package")
def server(tmp_path_factory, home):
    server = Server(tmp_path_factory.mktemp("jupyter"), home)
    yield server
    server.stop()


# Not for the whole session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="package")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need Playwright")
    api.expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with api.sync_playwright() as playwright:
        if not (chromium := chromium_path(playwright)):
            pytest.skip("the browser tests need Chromium: playwright install chromium")
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def shared_lab(browser, server):
    lab = Lab(browser, server)
    yield lab
    lab.close()


@pytest.fixture
def lab(shared_lab):
    """Fails the test on any console error, and on any request outside the base URL."""
    yield shared_lab
    shared_lab.reloaded = False  # a late model is excused only in the test that reloads
    complaints, shared_lab.complaints = shared_lab.complaints, []
    assert not complaints


@pytest.fixture(params=["Light", pytest.param("Dark", marks=pytest.mark.long)])
def theme(request, lab):
    lab.set_theme(request.param)
    return request.param


@pytest.fixture
def name():
    """For what a test leaves on the shared cluster. It is no part of another test's name."""
    return f"n{next(_numbers)}"


@pytest.fixture
def notebook(lab):
    """The shared notebook: active, emptied, and joined to the shared cluster."""
    lab.use_notebook("shared.ipynb")
    lab.run(START)
    lab.show_panel()
    yield lab
    lab.interrupt_if_busy()


@pytest.fixture
def stand_in(lab, home, name):
    """A cluster of made-up rows, which the active notebook knows as `client`."""
    gateway = StandIn(home, name=f"made-up-{name}")
    lab.use_notebook("shared.ipynb")
    lab.run(gateway.connect)
    yield gateway
    gateway.stop()
