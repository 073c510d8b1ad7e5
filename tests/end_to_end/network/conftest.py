"""One site for all of these tests. A test that breaks a part of it mends that part."""

import pytest

from tests.end_to_end.network import hosts
from tests.end_to_end.network.site import Site


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    if reason := hosts.why_not():
        pytest.skip(reason)
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        site.start()
        yield site
    finally:
        site.close()


@pytest.fixture(scope="package")
def laptop(site):
    """A notebook on a machine that is no node, attached through `ipyray serve`."""
    notebook = site.open_notebook(site.laptop)
    notebook.greeting = site.attach(notebook)
    return notebook


@pytest.fixture(scope="package")
def on_head(site):
    """A notebook on the head node, attached to Ray itself through a gateway of its own."""
    notebook = site.open_notebook(site.head, home="colleague")
    notebook.greeting = notebook.run(f"%cluster attach {site.address}")
    return notebook


@pytest.fixture(params=["laptop", "on_head"])
def attached(request):
    return request.getfixturevalue(request.param)
