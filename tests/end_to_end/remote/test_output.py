import json
import os
import re
import sys
from pathlib import Path

import pytest

IPYKERNEL_6 = Path(sys.prefix, "ipykernel6")


def sequence(cell):
    """A cell's outputs in order, as (where, text), with neighbouring text joined."""
    merged = []
    for output in cell.outputs:
        if output["type"] != "stream":
            if text := output.get("data", {}).get("text/plain"):
                merged.append(("display", text))
        elif merged and merged[-1][0] == output["name"]:
            merged[-1] = (output["name"], merged[-1][1] + output["text"])
        else:
            merged.append((output["name"], output["text"]))
    return merged


def images(cell):
    return [data for data in cell.displays if "image/png" in data]


def test_every_kind_of_output_arrives_in_order(notebook):
    cell = notebook.run("""%%remote
import ctypes, logging, os, subprocess, sys
print("print", end=" ")
ctypes.CDLL(None).printf(b"printf\\n")
os.write(2, b"descriptor 2\\n")
print(":task_name:mine")
subprocess.run("echo child; echo reopened > /dev/stdout", shell=True)
logging.warning("logged")
subprocess.run("echo reopened > /dev/stderr", shell=True)
display("shown")
sys.stdout.buffer.write("bytés\\n".encode());
""")
    assert sequence(cell) == [
        ("stdout", "print printf\n"),
        ("stderr", "descriptor 2\n"),
        ("stdout", ":task_name:mine\nchild\nreopened\n"),
        ("stderr", "WARNING:root:logged\nreopened\n"),
        ("display", "'shown'"),
        ("stdout", "bytés\n"),
    ]
    notebook.run("import logging; logging.root.handlers.clear()")


def test_a_warning_names_the_cells_line_each_time(notebook):
    for _ in range(2):
        cell = notebook.run("%%remote\nimport warnings\nwarnings.warn('old', DeprecationWarning)")
        assert ":3: DeprecationWarning: old\n  warnings.warn(" in cell.stderr
    Path(notebook.folder, "retired.py").write_text(
        "import warnings\nwarnings.warn('retired', DeprecationWarning, stacklevel=2)"
    )
    assert (
        ":2: DeprecationWarning: retired" in notebook.run("%%remote\n__import__('retired');").stderr
    )


def test_undecodable_text_does_not_fail_the_cell(notebook):
    cell = notebook.run("%%remote\nimport os\nos.write(1, b'\\xff\\n')\nprint('\\udc80')")
    assert cell.stdout == "\ufffd\n\\udc80\n"


def test_plots_and_rich_output_stay_rich_and_no_figure_leaks(notebook):
    notebook.run("import matplotlib.pyplot as plt\nfrom IPython.display import display, HTML")
    cell = notebook.run("""%%remote
plt.bar(["a", "b"], [2, 5]); plt.show()
display(HTML("<b>done</b>"))
plt.plot([1, 2]);
""")
    assert len(images(cell)) == 2
    assert "<b>done</b>" in [data.get("text/html") for data in cell.displays]
    assert cell.result is None
    assert len(images(notebook.fails("%%remote\nplt.plot([3]); 1 / 0", "ZeroDivisionError"))) == 1
    assert not images(notebook.run("%%remote\nplt.switch_backend('agg'); plt.plot([1]);"))
    assert len(images(notebook.run("%%remote\nfigure, axes = plt.subplots()"))) == 1
    assert len(images(notebook.run('plt.bar(["c"], [1]); plt.show()'))) == 1


def test_displays_are_updated_and_cleared(notebook):
    cell = notebook.run("""%%remote
from IPython.display import clear_output
print("gone")
clear_output(wait=True)
handle = display("first", display_id=True)
for step in range(5000):
    handle.update(step)
""")
    assert sequence(cell) == [("display", "4999")]


@pytest.mark.parametrize("module", ["tqdm.auto", "tqdm.notebook"])
def test_each_progress_bar_is_one_line_where_widgets_are_not_live(notebook, module):
    cell = notebook.run(f"""%%remote --each-node
from {module} import tqdm
for _ in tqdm(range(300), mininterval=0):
    for _ in tqdm(range(2), leave=False):
        pass
""")
    [(where, line)] = sequence(cell)
    assert where == "display"
    assert "300/300" in line
    assert "\n" not in line
    assert len(cell.outputs) <= 3


def test_magics_shell_commands_and_await_work(notebook):
    Path(notebook.folder, "listed.txt").touch()
    cell = notebook.run("""%%remote
import asyncio
%time doubled = 2 * 21
!ls
names = !ls
await asyncio.sleep(0, doubled)
""")
    assert "Wall time" in cell.stdout
    assert "listed.txt" in cell.stdout
    assert cell.result == "42"
    assert "listed.txt" in notebook.value("list(names)")
    assert "Wall time" in notebook.run("%%remote\n%%time\ntimed = doubled + 1").stdout
    assert notebook.value("timed") == 43


def test_a_cell_that_needs_no_shell_imports_none(notebook):
    cell = notebook.run("""%%remote --isolate
import sys
print(sorted({"IPython", "matplotlib", "pandas", "torch"} & set(sys.modules)))
""")
    assert cell.stdout == "[]\n"


@pytest.mark.parametrize("rows", [100_000, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_a_flood_keeps_its_start_and_end_and_counts_the_rest(notebook, rows):
    cell = notebook.run(f"""%%remote
for row in range({rows}): print("skipped row", row)
finished = True
""")
    assert cell.stdout.startswith("skipped row 0\n")
    assert cell.stdout.endswith(f"skipped row {rows - 1}\n")
    omitted = re.findall(r"\.\.\. ([\d,]+) lines omitted", cell.stdout)
    counted = sum(int(number.replace(",", "")) for number in omitted)
    assert counted + cell.stdout.count("skipped row") == rows
    assert len(json.dumps(cell.stdout.splitlines(True), indent=6)) < 1_000_000
    assert notebook.value("finished")


@pytest.mark.parametrize("flood", ["while True: print('y')", "subprocess.run(['yes'])"])
def test_an_endless_flood_can_be_interrupted(notebook, flood):
    cell = notebook.submit(f"%%remote\nimport subprocess\n{flood}")
    notebook.wait_until(lambda: len(cell.stdout) > 50_000)
    notebook.interrupt()
    assert notebook.finish(cell).error == "KeyboardInterrupt"
    assert len(cell.stdout) < 1_000_000
    assert notebook.run("%remote print('calm')").stdout == "calm\n"


def test_output_streams_while_the_cell_runs(notebook):
    cell = notebook.submit("""%%remote
import os, time
print("no newline", end="")
while not os.path.exists("seen"): time.sleep(0.01)
""")
    notebook.wait_until(lambda: cell.stdout == "no newline")
    Path(notebook.folder, "seen").touch()
    assert notebook.finish(cell).error is None


def test_forked_children_print_while_a_thread_holds_the_streams(notebook):
    cell = notebook.run("""%%remote
import multiprocessing, sys, threading
def child(number):
    print("child", number)
def chatter():
    while not done.is_set():
        sys.stderr.flush()
done = threading.Event()
threading.Thread(target=chatter).start()
for number in range(10):
    process = multiprocessing.get_context("fork").Process(target=child, args=(number,))
    process.start()
    process.join()
done.set()
del done, process
""")
    assert cell.stdout == "".join(f"child {number}\n" for number in range(10))


def test_what_is_printed_just_before_a_crash_is_shown(notebook):
    code = "%%remote\nimport ctypes\nprint('last words')\nctypes.string_at(0)"
    cell = notebook.fails(code, "WorkerDied")
    assert cell.stdout == "last words\n"
    assert "SIGSEGV" in cell.message


def test_capture_and_redirection_take_remote_output(notebook):
    assert not notebook.run("%%capture taken\n%remote print('quiet')").stdout
    assert notebook.value("taken.stdout") == "quiet\n"


@pytest.mark.long
def test_concurrent_actor_calls_keep_their_own_prints(notebook):
    notebook.run("""%%actor talker --concurrency 2
import threading
both = threading.Barrier(2)
def say(word):
    for _ in range(3):
        both.wait(60)
        print(word)
""")
    first = notebook.run("one = talker.say.remote('one')")
    second = notebook.run("talker.say('two')\none.result()")
    notebook.wait_until(lambda: first.stdout.count("\n") == 3)
    assert (first.stdout, second.stdout) == ("one\n" * 3, "two\n" * 3)


@pytest.mark.parametrize("major", [pytest.param(6, marks=pytest.mark.long), 7])
def test_background_output_lands_under_its_own_cell(open_notebook, shared_home, major):
    search = [str(IPYKERNEL_6)] * (major == 6) + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    notebook = open_notebook(shared_home, env={"PYTHONPATH": os.pathsep.join(filter(None, search))})
    assert notebook.value("__import__('ipykernel').version_info[0]") == major
    start = notebook.run("%cluster start")
    said_at_start = list(start.outputs)
    background = notebook.run("""%%remote job --bg
import os, time
while not os.path.exists("go"): time.sleep(0.01)
print("from the background")
display("shown")
41
""")
    foreground = notebook.submit("""import os, time
open("go", "w").close()
while not os.path.exists("seen"): time.sleep(0.01)
print("from the foreground", job.result())
""")
    notebook.wait_until(lambda: ("display", "'shown'") in sequence(background))
    Path(notebook.folder, "seen").touch()
    assert sequence(notebook.finish(foreground)) == [("stdout", "from the foreground 41\n")]
    assert "from the background\n" in background.stdout
    assert not background.stderr
    assert start.outputs == said_at_start
