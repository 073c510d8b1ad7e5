import subprocess
import sys

RUN = """
import logging, os, sys
from ipyray_runtime import log
from ipyray_runtime.worker.capture.routing import Capture
logging.basicConfig(level=logging.DEBUG)
shown = []
with Capture(shown.append):
    print("the user's")
    log.logger.debug("in the worker")
    if (child := os.fork()) == 0:
        log.logger.debug("in a child")
        os._exit(0)
    os.waitpid(child, 0)
with open(sys.argv[1], "w") as file:
    file.write("".join(output.text for output in shown))
"""


def test_the_log_goes_to_the_workers_own_file_and_not_to_the_cell(tmp_path):
    cell = tmp_path / "cell"
    worker = subprocess.run([sys.executable, "-c", RUN, cell], capture_output=True, text=True)
    assert worker.stderr == ""
    assert cell.read_text() == "the user's\n"
    [line] = worker.stdout.splitlines()
    assert line.endswith("in the worker")
