"""One site for these tests. A test mends what it breaks, or adds it to `site.broken`."""

import pytest

from tests.end_to_end.network import hosts
from tests.end_to_end.network.site import Site


@pytest.fixture(scope="package")
def get_site(tmp_path_factory):
    """Gives the running site, or a new one if that lacks any of the named hosts."""
    if reason := hosts.why_not():
        pytest.skip(reason)
    sites = []

    def get(needs=("head", "worker1", "worker2")):
        if sites and sites[0].broken.intersection(needs):
            sites.pop().close()
        if not sites:
            sites.append(Site(tmp_path_factory.mktemp("site")))
            sites[0].start()
        return sites[0]

    yield get
    for site in sites:
        site.close()


@pytest.fixture
def site(get_site):
    return get_site()


@pytest.fixture
def laptop(site):
    return site.on_laptop


@pytest.fixture
def on_head(site):
    return site.on_head


@pytest.fixture(params=["laptop", pytest.param("on_head", marks=pytest.mark.long)])
def attached(request):
    return request.getfixturevalue(request.param)
