"""-h and --help, in a shell that has no cluster."""

import json
import re

import pytest

from ipyray.magics import actor, autoremote, cluster, tune

SHELL = """
import contextlib, io, json
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance(ipython_dir=".")
shell.run_line_magic("load_ext", "ipyray")
shown = {{}}
for cell in {cells!r}:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        shell.run_cell(cell)
    shown[cell] = printed.getvalue()
print(json.dumps(shown))
"""
# What is typed before the flag, and a line that its help has.
EXPECTED = {
    "%cluster": "%cluster detach              leave it running",
    **{f"%cluster {verb}": it.about for verb, it in cluster.VERBS.items()},
    "%cluster start --cpus many": "--object-store, --object-store-memory SIZE",
    "%actor": "%%actor NAME [flags]",
    **{f"%actor {verb}": it.about for verb, it in actor.VERB_GRAMMARS.items()},
    "%actor kill counter": "%actor kill NAME",
    "%%actor": "--replicas",
    "%%remote": "--each-node",
    "%%remote --map x=range(3)": "--each-node",
    "%%remote --cpus": "--each-node",
    "%%tune": "--scheduler",
    "%%tune sweep --mode min": "Fail a trial after this long.",
    "%tune": "%tune delete NAME [--run N]",
    "%tune delete": "Remove a sweep's runs",
    "%why": "--report FILE",
    "%autoremote": "%autoremote on [flags]",
    "%autoremote on --map x=[1]": "--gpus",
    "%autoremote off": "%autoremote off",
    "%%local": "Run a cell in the kernel",
}
OTHERWISE = {
    "%remote --help": "x = %remote [flags] EXPRESSION",
    "%remote --cpus 2 \u2014help": "x = %remote [flags] EXPRESSION",
    "%cluster help": "%cluster detach              leave it running",
    "%cluster help logs": "-n, --lines N",
    "%actor help kill": "%actor kill NAME",
}


def test_every_magic_and_verb_prints_its_help_and_runs_nothing(run_script, tmp_path):
    cells = {f"{it} {flag}": line for it, line in EXPECTED.items() for flag in ("-h", "--help")}
    cells |= {f"{it}\nprint('it ran')": line for it, line in cells.items() if it[:2] == "%%"}
    cells |= OTHERWISE
    shown = json.loads(run_script(tmp_path / "home", SHELL.format(cells=list(cells))))
    assert [cell for cell, line in cells.items() if line not in shown[cell]] == []
    assert [cell for cell, text in shown.items() if "For example" not in text] == []
    assert [cell for cell, text in shown.items() if "it ran" in text] == []
    assert not (tmp_path / "home/clusters").exists()


@pytest.mark.parametrize("grammar", [*cluster.VERBS.values(), tune.DELETE], ids=lambda it: it.magic)
def test_a_verbs_examples_are_lines_that_it_takes(grammar):
    examples = re.findall(rf"{grammar.magic}\b(.*)", grammar.about.partition("For example")[2])
    assert examples
    for line in examples:
        parsed = grammar.parse(line, {"fingerprint": "sha256:00"})
        assert len(parsed.given) == line.count(" -")


def test_a_misspelt_help_points_at_it():
    with pytest.raises(Exception, match="see %autoremote --help"):
        autoremote.ON.parse("on --hlep", {})
