"""Each page's examples, in order, in a new notebook."""

import dataclasses

import pytest

from tests import manual
from tests.end_to_end.manual.given import GIVEN
from tests.harness import command, stop_clusters

ELSEWHERE = {
    *("tutorial.md", "how-to/large-data.md", "how-to/move-a-notebook.md"),  # ssh/test_manual.py
    "libraries.md",  # differential/test_workflows.py
}
# They need hardware or a site of their own, and their features have tests on stand-ins.
NOT_RUN = {"attach.md", "gpus.md", "slurm.md", "ssh.md"}
GENERATED = {"api.md", "flags.md"}
SMALLER = {
    "env_steps=100000 --seeds 2": "env_steps=1000 --seeds 1",
    '"training_iteration": 50': '"training_iteration": 2',
    "--replicas 4 --cpus 1": "--replicas 2 --cpus 0",  # which would keep its CPUs from later pages
    "num_samples=8": "num_samples=2",
    "--samples 40 --track": "--samples 2 --track",
}
PAGES = [
    page
    for page in sorted(str(path.relative_to(manual.DOCS)) for path in manual.DOCS.rglob("*.md"))
    if manual.examples(page) and page not in ELSEWHERE | NOT_RUN | GENERATED
]


@pytest.fixture(scope="module")
def manual_home(tmp_path_factory):
    """Not the shared one, since the examples leave their actors and sweeps behind."""
    home = tmp_path_factory.mktemp("manual-home")
    try:
        command(home, "start", "--cpus", "2", "--idle-timeout", "1h")
        yield home
    finally:
        stop_clusters(home)


def smaller(example):
    code = example.code
    for large, small in SMALLER.items():
        code = code.replace(large, small)
    return dataclasses.replace(example, code=code)


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples(open_notebook, manual_home, page):
    notebook = open_notebook(manual_home, load=page in GIVEN)
    for cell in GIVEN.get(page, ()):
        notebook.run(cell)
    assert manual.follow(notebook, map(smaller, manual.examples(page)))
