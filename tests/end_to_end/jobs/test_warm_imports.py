"""A worker imports the notebook's slow libraries while the kernel is idle."""

import pytest

from tests.harness import wait_for

pytestmark = pytest.mark.long

SLOW = """import os
with open({log!r}, "a") as log:
    print(os.getpid(), os.environ["SLOW_MODE"], file=log)
"""


def test_the_first_cell_finds_a_library_imported_with_the_notebooks_environment(notebook):
    log = notebook.folder / "imports"
    (notebook.folder / "slow_library.py").write_text(SLOW.format(log=str(log)))
    notebook.run("%config Ipyray.warm_imports = ['slow_library']\n%env SLOW_MODE=fast")
    notebook.run("import slow_library")
    wait_for(lambda: len(log.read_text().splitlines()) == 2)
    notebook.run("%%remote\nimport os\npid = os.getpid()\nslow_library.__name__")
    assert log.read_text().splitlines()[1:] == [f"{notebook.value('pid')} fast"]
