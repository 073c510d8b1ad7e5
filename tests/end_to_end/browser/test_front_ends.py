"""The panel and the widgets behind a real JupyterHub, and the widgets in Notebook 7."""

import contextlib

import pytest

from tests.end_to_end.browser.hub import Hub, free_ports
from tests.end_to_end.browser.lab import Lab, Server, expect, write_empty_notebook
from tests.end_to_end.browser.test_panel import ACTOR, press_twice
from tests.end_to_end.browser.test_sweeps import allow, start
from tests.harness import command, stop_clusters

pytestmark = pytest.mark.long

NOTEBOOK = "work.ipynb"
# The proxy from PyPI passes on no WebSocket subprotocol, so JupyterLab connects again without one.
# Its debugger complains of a kernel that is shut down. In Notebook 7, its keyboard shortcuts read
# their settings before those have loaded.
JUPYTERS_OWN = (
    "'Sec-WebSocket-Protocol' header",
    "Could not restore the debugger state",
    "(reading 'schema')",
)


def not_jupyters(complaints):
    return [it for it in complaints if not any(known in it for known in JUPYTERS_OWN)]


@pytest.fixture(scope="module")
def users(browser, tmp_path_factory):
    """Two users' JupyterLabs, with notebooks of one path, on one served cluster."""
    pytest.importorskip("jupyterhub")
    folder, (port,) = tmp_path_factory.mktemp("hub"), free_ports(1)
    (token := folder / "token").write_text("only-for-this-test")
    with contextlib.ExitStack() as stack:
        stack.callback(stop_clusters, folder / "served")
        hub = Hub(folder)
        stack.callback(hub.stop)
        flags = f"--port {port} --cpus 2 --object-store 80MB --background --token-file"
        command(folder / "served", "serve", "local", *flags.split(), str(token))
        write_empty_notebook(hub.root / NOTEBOOK)
        labs = []
        for user in ("one", "two"):
            lab = stack.enter_context(contextlib.closing(Lab(browser, hub.server_of(user))))
            lab.open_notebook(NOTEBOOK)
            lab.run("%load_ext ipyray\nimport ipyray")
            lab.run(f"%cluster attach ipyray://127.0.0.1:{port} --name team --token-file {token}")
            lab.show_panel()
            labs.append(lab)
        yield labs


@pytest.fixture
def both(users):
    yield users
    complaints = []
    for lab in users:
        lab.interrupt_if_busy()
        complaints += lab.complaints
        lab.complaints = []
    assert not_jupyters(complaints) == []


def stop_a_trial_while_the_cell_waits(lab, name):
    cell = start(lab, name)
    cell.button("Stop trial 0").click()
    expect(cell.row(0)).to_contain_text("stopped")
    assert not cell.finished
    allow(lab, name, 7)
    cell.wait()
    expect(cell.widget.locator("header")).to_contain_text("best loss 193 trial 1")
    return cell


def test_each_user_of_a_hub_has_names_of_their_own(both):
    one, two = both
    cells = [lab.run(ACTOR.format("counter", "")) for lab in both]
    pids = [lab.run("print(ipyray.get('counter').pid())").printed for lab in both]
    assert pids[0] != pids[1]
    for lab in both:
        expect(lab.panel).to_contain_text(f"The cluster of {NOTEBOOK}")

    def row(lab, user):
        rows = lab.panel.get_by_label("Live actors").get_by_role("row")
        return rows.filter(has_text=f"{NOTEBOOK} (user {user})")

    row(one, "one").get_by_title("Go to cell").click()
    one.page.wait_for_function(
        "id => jupyterapp.shell.currentWidget.content.activeCell.model.id === id", arg=cells[0].id
    )
    row(one, "two").get_by_title("Go to cell").click()
    expect(one.panel).to_contain_text("That cell is in a notebook of two's.")

    press_twice(row(two, "two"), "Kill actor counter")
    expect(row(one, "two")).to_have_count(0)
    assert one.run("print(counter.pid())").printed == pids[0]


def test_a_sweeps_widget_works_through_the_hubs_proxy(both):
    one, two = both
    stop_a_trial_while_the_cell_waits(one, "fit")
    assert "no sweeps yet" in two.run("%tune").printed
    expect(two.run("%cluster nodes").widget).to_contain_text("head")


def test_the_panel_and_a_new_kernel_agree_on_a_notebooks_cluster(both):
    """With no kernel's id to go by, the panel's choice is kept under the notebook's identity."""
    one, _ = both
    one.new_notebook("later.ipynb")
    shut_down = "async () => { await jupyterapp.shell.currentWidget.sessionContext.shutdown(); }"
    one.page.evaluate(shut_down)
    one.panel.get_by_label("Connect to team").click()
    expect(one.panel).to_contain_text("The cluster of later.ipynb, from its next cell")
    one.page.evaluate(
        """async () => {
            await jupyterapp.shell.currentWidget.sessionContext.changeKernel({name: "python3"});
        }"""
    )
    one.wait_for_kernel("later.ipynb")
    assert "Joined cluster `team`" in one.run("%load_ext ipyray\n%remote 1").printed
    one.open_notebook(NOTEBOOK)


def test_one_user_cannot_use_the_others_routes(both):
    one, two = both

    def status(asker, owner):
        cookies = asker.context.cookies(asker.url)
        xsrf = next(it["value"] for it in cookies if it["name"] == "_xsrf")
        address = f"{owner.url}ipyray/clusters"
        return asker.context.request.get(address, headers={"X-XSRFToken": xsrf}).status

    assert (status(one, one), status(two, one)) == (200, 403)


def test_the_widgets_in_notebook_7(browser, tmp_path):
    pytest.importorskip("notebook")
    with contextlib.ExitStack() as stack:
        stack.callback(stop_clusters, tmp_path / "home")
        page = f"notebooks/{NOTEBOOK}"
        server = Server(tmp_path / "jupyter", tmp_path / "home", program="notebook", page=page)
        stack.callback(server.stop)
        write_empty_notebook(server.root / NOTEBOOK)
        tab = stack.enter_context(contextlib.closing(Lab(browser, server)))
        assert tab.page.evaluate("jupyterapp.name") == "Jupyter Notebook"
        tab.wait_for_kernel(NOTEBOOK)
        tab.run("%load_ext ipyray\n%cluster start --cpus 2 --object-store 80MB")

        tab.run(ACTOR.format("counter", ""))
        status = tab.run("%cluster status").widget
        expect(status.get_by_label("Live actors")).to_contain_text("counter")
        press_twice(status, "Kill actor counter")
        expect(status).to_contain_text("No actor is alive")

        bar = tab.run("%%remote\nfrom tqdm.auto import trange\nfor _ in trange(3): pass")
        expect(bar.node.locator(".widget-hbox")).to_contain_text("3/3")

        sweep = stop_a_trial_while_the_cell_waits(tab, "fit")
        tab.save()
        tab.reload()
        sweep.find_again()
        expect(sweep.node).to_contain_text("193")
        assert not_jupyters(tab.complaints) == []
