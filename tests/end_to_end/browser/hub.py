"""A real JupyterHub with its proxy. Each user has a home, and all have one path for notebooks."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

from tests.end_to_end.browser.lab import PASSWORD, configure, terminate, wait_until


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class Hub:
    def __init__(self, folder):
        self.folder, self.root, self.log = folder, folder / "jovyan", folder / "hub.log"
        self.root.mkdir(parents=True)
        public, own, routes = free_ports(3)
        self.address = f"http://127.0.0.1:{public}"
        variables = configure(folder, {"ServerApp": {"allow_root": True}})
        settings = {
            "JupyterHub": {
                "bind_url": self.address,
                "hub_bind_url": f"http://127.0.0.1:{own}",
                "authenticator_class": "dummy",
                "spawner_class": "simple",
            },
            "ConfigurableHTTPProxy": {"api_url": f"http://127.0.0.1:{routes}"},
            "DummyAuthenticator": {"password": PASSWORD, "allow_all": True},
            "SimpleLocalProcessSpawner": {"home_dir_template": f"{folder}/homes/{{username}}"},
            "Spawner": {
                "notebook_dir": str(self.root),
                "environment": {**variables, "PATH": self._path()},
                "start_timeout": 200,
                "http_timeout": 200,
            },
        }
        (folder / "hub.json").write_text(json.dumps(settings))
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "jupyterhub", "-f", "hub.json"],
                env=os.environ | {"PATH": self._path()},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def server_of(self, user, page="lab"):
        wait_until(self._answers, "the hub", 200)
        return UsersServer(self, user, page)

    def stop(self):
        """The hub stops its proxy and its users' servers."""
        terminate(self._process, 60)

    def _answers(self):
        assert self._process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{self.address}/hub/health", timeout=5).status == 200

    @staticmethod
    def _path():
        return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


class UsersServer:
    """What `Lab` needs of a `Server`."""

    def __init__(self, hub, user, page):
        self.root, self.page, self.url = hub.root, page, f"{hub.address}/user/{user}/"
        self.others = [f"{hub.address}/hub/"]
        self._hub, self._user = hub, user

    def log_in(self, page):
        page.goto(f"{self._hub.address}/hub/login?next=/hub/home")
        page.fill("#username_input", self._user)
        page.fill("#password_input", PASSWORD)
        page.click("#login_submit")
        page.wait_for_url("**/hub/home")
        page.goto(f"{self._hub.address}/hub/spawn/{self._user}")
        # The waiting page moves on by an event stream, which this proxy holds back.
        page.goto("about:blank")
        status = f"{self.url}api/status"

        def is_served():
            page.wait_for_timeout(2000)
            # It answers, and refuses until its first page has fetched a cookie from the hub.
            return page.goto(status).status == 403 and page.url.startswith(status)

        wait_until(is_served, "the user's server", 200)
