"""One Slurm for these tests. Each leaves its queue empty and its nodes up."""

import pytest

from tests.end_to_end.slurm.site import SlurmSite, why_not


@pytest.fixture(scope="package")
def running_site():
    if reason := why_not():
        pytest.skip(reason)
    site = SlurmSite()
    try:
        site.start()
        yield site
    finally:
        site.close()


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.run(
        "scancel -u ada; scancel -u bob; scontrol update node=n[1-2] state=resume || :"
    )
    running_site.wait_until_clear()


@pytest.fixture
def laptop(site):
    notebook = site.laptop.open_notebook()
    yield notebook
    site.laptop.notebooks.remove(notebook)
    notebook.close()
