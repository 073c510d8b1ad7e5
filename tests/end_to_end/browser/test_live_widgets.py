"""A remote cell's widgets, on the page."""

from tests.end_to_end.browser.lab import expect

CELL = """%%remote
import ipywidgets, os, time
from tqdm.auto import tqdm
box = ipywidgets.Checkbox(description="ready")
display(box)
for step in tqdm(range(2), desc="steps", mininterval=0):
    while step and not os.path.exists("{0}-go"): time.sleep(0.05)
"""


def test_a_remote_cells_widgets_are_live(notebook, name):
    cell = notebook.start_cell(CELL.format(name))
    expect(cell.node.locator(".widget-hbox")).to_contain_text("1/2")
    (notebook.server.root / f"{name}-go").touch()
    expect(cell.node.locator(".progress-bar-success")).to_be_visible()
    notebook.run("assert not box.value")
    cell.node.get_by_role("checkbox").check()
    assert notebook.run("print(box.value)").printed == "True\n"
    # What a page is told of the bar, which no variable holds, when it is reloaded.
    models = "ipywidgets.Widget.get_manager_state()['state'].values()"
    assert "'HBoxModel'" in notebook.run(f"print([it['model_name'] for it in {models}])").printed
