"""Widgets, prompts, and the prints of plain Ray code."""

import pytest

from tests.harness import Cell

VIEW = "application/vnd.jupyter.widget-view+json"


def views(cell):
    return [shown[VIEW]["model_id"] for shown in cell.displays if VIEW in shown]


def state_of(notebook, model):
    """As a page that is reloaded gets it."""
    model = model.removeprefix("IPY_MODEL_")
    states = "__import__('ipywidgets').Widget.get_manager_state()['state']"
    return notebook.value(f"{states}[{model!r}]['state']")


def test_a_widget_that_a_cell_makes_is_the_notebooks_afterwards(notebook):
    cell = notebook.run("""%%remote
import ipywidgets as w
clicks = []
menu, button = w.Dropdown(options=[("one", 1), ("two", 2)]), w.Button()
button.on_click(lambda _: clicks.append("click"))
menu.observe(lambda change: clicks.append(change.new), "value")
box = w.VBox([menu, button])
display(box)
menu.value = 2""")
    assert cell.stdout == cell.stderr == ""
    assert views(cell) == [notebook.value("box.model_id")]
    notebook.run("button.click(); menu.set_state({'index': 0})")
    assert notebook.value("[clicks, box.children[0] is menu]") == [[2, "click", 1], True]


def test_the_notebooks_widget_changes_while_the_cell_runs(notebook):
    notebook.run("""import ipywidgets as w, os, time
bar, out, seen = w.IntProgress(), w.Output(), []
bar.observe(lambda change: seen.append(change.new) or open("seen", "w").close(), "value")""")
    cell = notebook.run(
        """%%remote
bar.value = 5
while not os.path.exists("seen"): time.sleep(0.02)
with out: print("inside")
bar.value += 1""",
        timeout=60,
    )
    assert cell.stdout == cell.stderr == ""
    assert notebook.value("[seen, bar.value, out.outputs[0]['text']]") == [[5, 6], 6, "inside\n"]


def test_a_tqdm_bar_is_a_widget_that_goes_on_in_later_cells(notebook):
    notebook.run("from tqdm.auto import tqdm")
    cell = notebook.run("%%remote\nbar = tqdm(total=10)\nbar.update(3)")
    later = notebook.run("bar.update(3)"), notebook.run("%%remote\nbar.update(4)\nbar.close()")
    assert [it.stdout + it.stderr for it in (cell, *later)] == [""] * 3
    [box] = views(cell)
    progress = state_of(notebook, state_of(notebook, box)["children"][1])
    assert (progress["value"], progress["bar_style"]) == (10, "success")
    mapped = notebook.run("%%remote -o bar --map _=[0]\nbar = tqdm(range(2)); list(bar);")
    assert mapped.stdout == "" and not views(mapped)


def test_richs_bar_is_one_output(notebook):
    source = "from rich.progress import track\nfor _ in track(range(5)): pass"
    cell = notebook.run(f"%%remote\n{source}")
    [shown] = state_of(notebook, *views(cell))["outputs"]
    assert "100%" in shown["data"]["text/html"] and cell.stdout == ""
    cell = notebook.run(f"%%remote --map _=[0]\n{source}")
    assert sum("100%" in shown.get("text/html", "") for shown in cell.displays) == 1


def converse(notebook, code, answers):
    """An answer of None is an interrupt. Returns the cell and its prompts."""
    cell = Cell(notebook.client.execute(code, stop_on_error=False, allow_stdin=True))
    notebook._cells[cell.id], prompts = cell, []
    for answer in answers:
        asked = notebook.client.get_stdin_msg(timeout=60)["content"]
        prompts.append((asked["prompt"], asked["password"]))
        notebook.interrupt() if answer is None else notebook.client.input(answer)
    return notebook.finish(cell, 60), prompts


def test_input_and_getpass_prompt_in_the_notebook(notebook):
    code = "%%remote\nimport getpass\ninput('name? '), getpass.getpass()"
    cell, prompts = converse(notebook, code, ["Zoë", ""])
    assert prompts == [("name? ", False), ("Password: ", True)]
    assert cell.result == "('Zoë', '')"


def test_breakpoint_opens_the_live_frame(notebook):
    code = "%%remote\nx = 6\nbreakpoint()\ny = x"
    cell, prompts = converse(notebook, code, ["p x * 7", "x = 9", "n", "n"])
    assert cell.error is None and "42\n" in cell.stdout and prompts[0] == ("(Pdb) ", False)
    assert notebook.value("y") == 9


@pytest.mark.parametrize("call", ["input()", "breakpoint()"])
def test_an_interrupt_at_a_prompt_ends_the_cell(notebook, call):
    cell, _ = converse(notebook, f"%%remote\nbefore = 1\n{call}\nafter = 1", [None])
    assert cell.error == "KeyboardInterrupt"
    assert notebook.value("['before' in dir(), 'after' in dir()]") == [True, False]


def test_plain_ray_code_prints_under_the_cell_that_began_it(notebook):
    cell = notebook.run("""%%remote
import ray, sys
@ray.remote(num_cpus=0)
def inner(): print("inner", file=sys.stderr)
@ray.remote
def outer(word): print(word); ray.get(inner.remote())
@ray.remote(num_cpus=0)
class Speaker:
    def __init__(self): print("made")
    async def say(self, *words): print(*words)
ray.get(outer.remote(word="outer"))
speaker = Speaker.remote()
ray.get(speaker.say.remote("first"))
del inner, outer, Speaker""")
    assert (cell.stdout, cell.stderr) == ("outer\nmade\nfirst\n", "inner\n")
    later = notebook.run("%%remote\nray.get(speaker.say.remote('a', 'b')); ray.kill(speaker)")
    assert later.stdout == "a b\n"
