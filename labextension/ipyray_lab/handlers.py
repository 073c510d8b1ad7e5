"""The routes under `<base URL>/ipyray/`. Each needs Jupyter's login, and none reveals a token."""

import asyncio
import functools
import gzip
import json
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web
from tornado.iostream import StreamClosedError

from ipyray.session.notebook_identity import for_this_user, hub_user
from ipyray.widgets import bundles, wire
from ipyray.widgets.sources import read_sweep
from ipyray_lab import starting
from ipyray_lab.clusters import ClusterGone, Clusters
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry.choices import Choice, ChoiceKeys
from ipyray_runtime.registry.launch import name_for

_LONGEST_WAIT_SECONDS = 10.0
_MAX_TABLES = 200
_MAX_BODY_BYTES = 10_000

Method = Callable[..., Awaitable[None]]


def _route(method: Method) -> Any:
    """Needs the login, and a POST the right to execute. An error of ipyray's is an answer."""

    @functools.wraps(method)
    async def answer(self: APIHandler, *arguments: str) -> None:
        try:
            await method(self, *arguments)
        except IpyrayError as error:
            problem = wire.problem_of(error)
            if isinstance(error, ClusterGone):
                problem["kind"] = "gone"
            self.finish(json.dumps({"problem": problem}) + "\n")

    action = "read" if method.__name__ == "get" else "execute"
    return web.authenticated(authorized(action=action)(answer))


class _Handler(APIHandler):
    auth_resource = "ipyray"
    # A panel that is left open must not keep an idle server from being shut down.
    _track_activity = False

    def initialize(self, clusters: Clusters) -> None:
        self.clusters = clusters

    def body(self) -> dict[str, Any]:
        if len(self.request.body) > _MAX_BODY_BYTES:
            raise web.HTTPError(400, "The request is too large.")
        body = self.get_json_body()
        if not isinstance(body, dict):
            raise web.HTTPError(400, "The request must hold a JSON object.")
        return body

    @property
    def root(self) -> str:
        return os.path.abspath(getattr(self.contents_manager, "root_dir", "/"))  # noqa: PTH100

    def choice_keys(self, kernel: object, path: object) -> ChoiceKeys:
        """Jupyter gives a kernel its notebook's absolute path, from which it makes its identity."""
        identity = for_this_user(str(Path(self.root, str(path)))) if path else ""
        return ChoiceKeys(str(kernel or ""), identity)

    def compute_etag(self) -> None:
        return None


class ClustersHandler(_Handler):
    @_route
    async def get(self) -> None:
        keys = self.choice_keys(self.get_argument("kernel", ""), self.get_argument("notebook", ""))
        # Read first: a kernel that acts on a choice joins the cluster, and then says so.
        choice = keys.read()
        chosen = choice and {"name": choice.cluster, "pending": choice.pending}
        clusters = await self.clusters.listing()
        self.finish({"root": self.root, "user": hub_user(), "clusters": clusters, "chosen": chosen})

    @_route
    async def post(self) -> None:
        body = self.body()
        options = {flag: body[flag] for flag in ("nodes", "cpus") if body.get(flag) is not None}
        if not all(type(value) is int and value > 0 for value in options.values()):
            raise web.HTTPError(400, "Nodes and CPUs must be whole numbers above zero.")
        if hosts := str(body.get("ssh") or "").strip(", "):
            options["ssh"] = hosts
        usual = name_for(hosts.partition(",")[0]) if hosts else "default"
        kernel, name = str(body.get("kernel", "")), str(body.get("name") or usual)
        manager = self.kernel_manager.get_kernel(kernel) if kernel in self.kernel_manager else None
        with starting.for_notebook(self.choice_keys(kernel, body.get("notebook")), name):
            await starting.start(manager, name, options)
        self.finish({"result": name})


class ConnectHandler(_Handler):
    @_route
    async def post(self, cluster: str) -> None:
        body = self.body()
        connection = self.clusters.find(cluster)
        if connection.ended:
            raise ClusterGone(f"cluster {connection.record.name} has ended: {connection.ended}")
        keys = self.choice_keys(body.get("kernel"), body.get("notebook"))
        keys.write(Choice(connection.record.name, pending=True))
        self.finish({"result": None})


class LossHandler(_Handler):
    @_route
    async def get(self, cluster: str) -> None:
        self.finish({"result": await self.clusters.explain_loss(cluster)})


class StopHandler(_Handler):
    @_route
    async def post(self, cluster: str) -> None:
        body = self.body()
        await self.clusters.stop(cluster, body.get("force") is True, str(body.get("kernel", "")))
        self.finish({"result": None})


class ChangesHandler(_Handler):
    @_route
    async def get(self, cluster: str) -> None:
        tables, since = self.get_arguments("table"), self.get_argument("since", "")
        wait = self.get_argument("wait", "0")
        if not re.fullmatch(r"[0-9]{1,6}", wait) or len(tables) > _MAX_TABLES:
            raise web.HTTPError(400, f"Give at most {_MAX_TABLES} tables, and a wait in seconds.")
        seconds = min(int(wait), _LONGEST_WAIT_SECONDS)
        with suppress(StreamClosedError):
            pages = await self.clusters.call(
                cluster,
                lambda client: list(wire.pages(client.changes(tables, since, seconds))),
                holds=True,
            )
            body = "".join(f"{page}\n" for page in pages).encode()
            if len(pages) > 1 and "gzip" in self.request.headers.get("Accept-Encoding", ""):
                self.set_header("Content-Encoding", "gzip")
                body = await asyncio.to_thread(gzip.compress, body, 3)
            await self.finish(body, set_content_type="application/x-ndjson")


class StaticSweepHandler(_Handler):
    @_route
    async def get(self, cluster: str, sweep: str, view: str) -> None:
        output = await self.clusters.call(
            cluster,
            lambda client: bundles.sweep_bundle(cluster, sweep, read_sweep(client, sweep), view),
        )
        self.finish({"result": output})


class ActHandler(_Handler):
    @_route
    async def post(self, cluster: str) -> None:
        body = self.body()
        result = await self.clusters.call(
            cluster, lambda client: wire.press(client, *map(body.get, wire.PRESS_FIELDS))
        )
        self.finish({"result": result})


class BokehHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        script = await asyncio.to_thread(wire.bokeh_script().read_bytes)
        self.set_header("Cache-Control", "private, max-age=3600")
        self.finish(script, set_content_type="text/plain; charset=utf-8")


def routes(base_url: str, clusters: Clusters) -> list[Any]:
    handlers = {
        r"clusters": ClustersHandler,
        r"clusters/([\w-]+)/connect": ConnectHandler,
        r"clusters/([\w-]+)/loss": LossHandler,
        r"clusters/([\w-]+)/stop": StopHandler,
        r"clusters/([\w-]+)/changes": ChangesHandler,
        r"clusters/([\w-]+)/act": ActHandler,
        r"clusters/([\w-]+)/sweeps/([\w-]+)/static/([\w-]+)": StaticSweepHandler,
        r"bokeh\.js": BokehHandler,
    }
    return [
        (url_path_join(base_url, "ipyray", path), handler, {"clusters": clusters})
        for path, handler in handlers.items()
    ]
