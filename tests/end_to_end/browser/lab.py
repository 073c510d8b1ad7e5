"""A real JupyterLab in Chromium, set up as a hub would: a base URL, a cookie, XSRF checks."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from jupyter_server.auth import passwd

import ipyray_lab
from ipyray_runtime import registry

BASE_URL = "/team/lab/user/demo/"
PASSWORD = "only for this test"
PATIENCE_SECONDS = 60
# After a reload, ipywidgets logs this when it loses its own race for a model.
_LATE_MODEL = "widget model not found"

_QUIET_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
# Stopped while it serves a file, Jupyter Server would wait for ever for this thread.
_SERVER_CONFIG = "from anyio._backends._asyncio import WorkerThread\nWorkerThread.daemon = True"
_RUN_CELL = """source => {
    const app = window.jupyterapp, notebook = app.shell.currentWidget.content;
    const cell = notebook.model.sharedModel.addCell({cell_type: "code", source});
    notebook.activeCellIndex = notebook.widgets.length - 1;
    app.commands.execute("notebook:run-cell").finally(() => { window.finished[cell.id] = true; });
    notebook.activeCell.node.dataset.cell = cell.id;
    notebook.activeCell.node.scrollIntoView();
    return cell.id;
}"""


def chromium_path(playwright):
    """The system's Chromium, else Playwright's own, else None."""
    own = playwright.chromium.executable_path
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or (own if Path(own).exists() else None)


def expect(locator):
    """Playwright's, imported late so that the tests can be skipped without it."""
    from playwright.sync_api import expect

    return expect(locator)


def terminate(process, seconds):
    process.terminate()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        raise


def wait_until(condition, what, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.05)
    return found


def configure(folder, settings, extension=True):
    """Writes Jupyter's settings under `folder`, and gives the variables that point at them."""
    for name, values in _QUIET_SETTINGS.items():
        path = folder / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    app = {"expose_app_in_browser": True}
    apps = {"LabApp": {**app, "extension_manager": "readonly"}, "JupyterNotebookApp": app}
    (folder / "config/jupyter_server_config.json").write_text(json.dumps(settings | apps))
    (folder / "config/jupyter_server_config.py").write_text(_SERVER_CONFIG)
    (folder / "config/labconfig").mkdir()
    page_config = {"disabledExtensions": {"jupyterlab-plotly": True, "ipyray": not extension}}
    (folder / "config/labconfig/page_config.json").write_text(json.dumps(page_config))
    # An editable install holds a copy of the extension, which may be older than the last build.
    if (built := Path(ipyray_lab.__file__).with_name("prebuilt")).exists():
        (folder / "data/labextensions").mkdir(parents=True)
        (folder / "data/labextensions/ipyray").symlink_to(built)
    return {
        "IPYTHONDIR": str(folder / "ipython"),
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
        "JUPYTER_PREFER_ENV_PATH": "0",
    }


def write_empty_notebook(path, kernel="python3"):
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}}
    empty = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(empty))


class Server:
    """With `extension=False`, JupyterLab is as it would be without ipyray in its environment."""

    others = ()  # addresses outside its base URL that its pages may ask for

    def __init__(self, folder, home, extension=True, program="jupyterlab", page="lab"):
        self.root, self.page = folder / "notebooks", page
        self.root.mkdir(parents=True)
        self._home = home
        self.log = folder / "server.log"
        settings = {
            "ServerApp": {
                "base_url": BASE_URL,
                "ip": "127.0.0.1",
                "port": 0,
                "allow_root": True,
                "root_dir": str(self.root),
                "jpserver_extensions": {} if extension else {"ipyray_lab": False},
            },
            "PasswordIdentityProvider": {"hashed_password": passwd(PASSWORD, "sha256")},
        }
        variables = configure(folder, settings, extension) | {"IPYRAY_HOME": str(home)}
        self.kernels = folder / "data/kernels"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("IPYRAY_", "JPY_"))}
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", program, "--no-browser"],
                env=inherited | variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._info = folder / f"runtime/jpserver-{self._process.pid}.json"

    @property
    def url(self):
        def port():
            assert self._process.poll() is None, self.log.read_text()
            with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
                return json.loads(self._info.read_text())["port"]

        return f"http://127.0.0.1:{wait_until(port, 'the Jupyter server')}{BASE_URL}"

    def log_in(self, page):
        page.goto(f"{self.url}login?next={BASE_URL}api/status")
        page.fill("#password_input", PASSWORD)
        page.click("#login_submit")
        page.wait_for_url("**/api/status")

    def cluster(self, name):
        return registry.read(self._home / "clusters" / name)

    def stop(self):
        terminate(self._process, 30)


class Lab:
    """One browser tab. It notes every console error, and every request outside the base URL."""

    def __init__(self, browser, server, width=1440, height=1200, scale=1):
        self.server = server
        self.url = server.url
        self.complaints = []
        self.model_was_late = False
        self.reloaded = False
        self.context = browser.new_context(
            viewport={"width": width, "height": height}, device_scale_factor=scale
        )
        self.context.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.context.add_init_script("window.finished = {}")
        self.page = self.context.new_page()
        server.log_in(self.page)
        self.page.on("console", self._note_message)
        self.page.on("pageerror", lambda error: self.complaints.append(f"thrown: {error.stack}"))
        self.page.on("request", lambda request: self._note_address(request.url))
        self.page.on("websocket", lambda socket: self._note_address(socket.url))
        self.page.goto(f"{self.url}{server.page}")
        self._wait_for_lab()

    @property
    def panel(self):
        return self.page.locator("#ipyray-panel")

    def section(self, title):
        return self.panel.get_by_role("region", name=title, exact=True)

    def command(self, command, **arguments):
        self.page.evaluate(
            "async ([id, values]) => { await jupyterapp.commands.execute(id, values); }",
            [command, arguments],
        )

    def show_panel(self):
        self.command("ipyray:open-panel")

    def save(self):
        """The active notebook's file, once it is written."""
        path = self.page.evaluate(
            """async () => {
                const {context} = jupyterapp.shell.currentWidget;
                await context.save();
                return context.path;
            }"""
        )
        return self.server.root / path

    def reload(self):
        self.reloaded, self.model_was_late = True, False
        self.page.reload()
        self._wait_for_lab()

    def set_theme(self, name):
        if self.page.evaluate("document.body.dataset.jpThemeName") == f"JupyterLab {name}":
            return
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f'body[data-jp-theme-name="JupyterLab {name}"]', state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def new_notebook(self, name, kernel="python3"):
        write_empty_notebook(self.server.root / name, kernel)
        self.open_notebook(name)

    def use_notebook(self, name):
        """Makes it the active one, with no cells."""
        (self.open_notebook if (self.server.root / name).exists() else self.new_notebook)(name)
        self.command("notebook:select-all")
        self.command("notebook:delete-cell")

    def open_notebook(self, name):
        self.command("docmanager:open", path=name)
        self.wait_for_kernel(name)

    def wait_for_kernel(self, name):
        self.page.wait_for_function(
            """name => {
                const context = jupyterapp.shell.currentWidget?.context;
                const kernel = context?.sessionContext.session?.kernel;
                return context?.path === name && kernel?.connectionStatus === "connected"
                    && kernel.status === "idle";
            }""",
            arg=name,
        )

    def start_cell(self, source):
        """Adds a cell to the active notebook, and starts it."""
        return Cell(self.page, self.page.evaluate(_RUN_CELL, source))

    def run(self, source):
        return self.start_cell(source).wait()

    def interrupt_if_busy(self):
        """So that one test's stuck cell does not fail the next."""
        self.page.evaluate(
            """async () => {
                for (const panel of jupyterapp.shell.widgets("main")) {
                    const kernel = panel.sessionContext?.session?.kernel;
                    if (kernel?.status === "busy") await kernel.interrupt();
                }
            }"""
        )

    def active_cell(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.content?.activeCell?.model.id")

    def close(self):
        self.context.close()

    def _wait_for_lab(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("async () => { await jupyterapp.restored; }")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def _note_message(self, message):
        if self.reloaded and _LATE_MODEL in message.text:
            self.model_was_late = True
        elif message.type == "error":
            self.complaints.append(f"console: {message.text} ({message.location.get('url')})")

    def _note_address(self, url):
        asked, own = urlsplit(url), urlsplit(self.url)
        inside = asked.netloc == own.netloc and asked.path.startswith(own.path)
        inside = inside or url.startswith(tuple(self.server.others))
        if not inside and asked.scheme not in ("blob", "data"):
            self.complaints.append(f"outside request: {url}")


class Cell:
    def __init__(self, page, cell_id):
        self.id = cell_id
        self._page = page
        self.node = page.locator(f'[data-cell="{cell_id}"]')
        self.widget = self.node.locator(".ir-widget")
        self.saved_view = self.node.locator(".ipyray-saved")

    def row(self, trial):
        return self.widget.locator(f'[data-key="t{trial}"]')

    def button(self, name):
        return self.widget.get_by_role("button", name=name, exact=True)

    @property
    def trials(self):
        """The numbers of the table's rows, from the top."""
        self._page.evaluate("new Promise(done => setTimeout(done))")  # a view draws on a timer
        keys = self.widget.locator("[data-key]").evaluate_all(
            "rows => rows.map(r => r.dataset.key)"
        )
        return [int(key[1:]) for key in keys]

    @property
    def finished(self):
        return self._page.evaluate("id => id in window.finished", self.id)

    @property
    def outputs(self):
        return self._page.evaluate(
            """id => [...jupyterapp.shell.widgets("main")]
                .flatMap(panel => [...panel.content?.model?.cells ?? []])
                .find(cell => cell.id === id).outputs.toJSON()""",
            self.id,
        )

    @property
    def printed(self):
        return "".join(output.get("text", "") for output in self.outputs)

    def wait(self):
        self._page.wait_for_function("id => id in window.finished", arg=self.id)
        errors = [output for output in self.outputs if output["output_type"] == "error"]
        assert not errors, "\n".join(errors[0]["traceback"])
        return self

    def find_again(self):
        """After a reload."""
        self._page.wait_for_function(
            """id => {
                const cell = jupyterapp.shell.currentWidget?.content?.widgets
                    ?.find(cell => cell.model.id === id);
                if (cell) cell.node.dataset.cell = id;
                cell?.node.scrollIntoView();
                return cell?.node.isConnected;
            }""",
            arg=self.id,
        )
