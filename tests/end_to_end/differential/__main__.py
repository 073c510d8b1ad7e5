"""`python -m tests.end_to_end.differential [MODULE ...]` compares every example."""

import contextlib
import sys
import tempfile
from pathlib import Path

from tests.end_to_end.differential.comparison import SILENT, compare
from tests.end_to_end.differential.corpus import MODULES, examples
from tests.harness import Notebook, stop_clusters

TARGET = 0.997


def counted(items):
    for number, item in enumerate(items, 1):
        print(f"{number} of {len(items)} docstrings", end="\r", file=sys.stderr)
        yield item


def main(modules):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(stop_clusters, folder / "home")
        notebook, control = (
            stack.enter_context(contextlib.closing(Notebook(folder / "home", folder / name)))
            for name in ("notebook", "control")
        )
        notebook.run("%cluster start --cpus 2")
        report = compare(counted(list(examples(modules))), notebook, control)
    print(report)
    return report.agreement < TARGET or report.count(SILENT) > 0


sys.exit(main(sys.argv[1:] or MODULES))
