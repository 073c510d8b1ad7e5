import subprocess
import sys

import pytest

# The magic stands for `%%remote`, which raises a cell's syntax error before it needs a cluster.
SHELL = """
import sys
from IPython import InteractiveShell
from ipyray.cells import raised
shell = InteractiveShell.instance(colors="nocolor")
raised.install(shell)
ours = {"__name__": "ipyray.magics"}
exec("def remote(line, cell): raise SyntaxError('never closed', ('cell', 2, 5, cell))", ours)
shell.register_magic_function(ours["remote"], "cell")
shell.run_cell(sys.argv[1])
"""


@pytest.mark.parametrize("cell", ["y = (", "%%remote\ny = ("], ids=["local", "remote"])
def test_a_syntax_error_shows_its_line_and_no_frame(cell, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shown = subprocess.check_output([sys.executable, "-c", SHELL, cell], text=True)
    assert "y = (" in shown and "SyntaxError" in shown
    assert "Traceback" not in shown and "run_code" not in shown
