"""The routes under `<base URL>/ipyray/`. Each needs Jupyter's login, and none reveals a token."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.utils import url_path_join
from tornado import web
from tornado.iostream import StreamClosedError

from ipyray.widgets import wire
from ipyray_lab import starting
from ipyray_lab.clusters import ClusterGone, Clusters
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress

_LONGEST_WAIT_SECONDS = 10.0
_MAX_TABLES = 200
_MAX_BODY_BYTES = 10_000

Method = TypeVar("Method", bound=Callable[..., Any])


def _executes(method: Method) -> Method:
    """Whoever may only read or write on this server may not start, stop or cancel work."""
    decorate: Callable[[Method], Method] = authorized(action="execute")
    return decorate(method)


class _Handler(APIHandler):
    auth_resource = "ipyray"
    # A panel that is left open must not keep an idle server from being shut down.
    _track_activity = False

    def initialize(self, clusters: Clusters) -> None:
        self.clusters = clusters

    @contextlib.contextmanager
    def reporting_problems(self) -> Iterator[None]:
        """A lost cluster or a refusal is an answer, and no failure of the request."""
        try:
            yield
        except IpyrayError as error:
            problem = wire.problem_of(error)
            if isinstance(error, ClusterGone):
                problem["kind"] = "gone"
            self.finish(json.dumps({"problem": problem}) + "\n")

    def body(self) -> dict[str, Any]:
        if len(self.request.body) > _MAX_BODY_BYTES:
            raise web.HTTPError(400, "The request is too large.")
        body = self.get_json_body()
        if not isinstance(body, dict):
            raise web.HTTPError(400, "The request must hold a JSON object.")
        return body

    def compute_etag(self) -> None:
        return None


class ClustersHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        root = os.path.abspath(getattr(self.contents_manager, "root_dir", "/"))  # noqa: PTH100
        with self.reporting_problems():
            self.finish({"root": root, "clusters": await self.clusters.listing()})

    @web.authenticated
    @_executes
    async def post(self) -> None:
        body = self.body()
        options = {flag: body[flag] for flag in ("nodes", "cpus") if body.get(flag) is not None}
        if not all(type(value) is int and value > 0 for value in options.values()):
            raise web.HTTPError(400, "Nodes and CPUs must be whole numbers above zero.")
        kernel = str(body.get("kernel", ""))
        manager = self.kernel_manager.get_kernel(kernel) if kernel in self.kernel_manager else None
        with self.reporting_problems():
            await starting.start(manager, str(body.get("name") or "default"), options)
            self.finish({"result": None})


class StopHandler(_Handler):
    @web.authenticated
    @_executes
    async def post(self, cluster: str) -> None:
        body = self.body()
        with self.reporting_problems():
            await self.clusters.stop(
                cluster, body.get("force") is True, str(body.get("kernel", ""))
            )
            self.finish({"result": None})


class ChangesHandler(_Handler):
    @web.authenticated
    @authorized
    async def get(self, cluster: str) -> None:
        tables, since = self.get_arguments("table"), self.get_argument("since", "")
        wait = self.get_argument("wait", "0")
        if not re.fullmatch(r"[0-9]{1,6}", wait) or len(tables) > _MAX_TABLES:
            raise web.HTTPError(400, f"Give at most {_MAX_TABLES} tables, and a wait in seconds.")
        seconds = min(int(wait), _LONGEST_WAIT_SECONDS)
        with self.reporting_problems(), suppress(StreamClosedError):
            pages = await self.clusters.call(
                cluster,
                lambda client: list(wire.pages(client.changes(tables, since, seconds))),
                holds=True,
            )
            self.set_header("Content-Type", "application/x-ndjson")
            for page in pages[:-1]:
                self.write(page + "\n")
                await self.flush()
            self.finish(pages[-1] + "\n", set_content_type="application/x-ndjson")


class ActHandler(_Handler):
    @web.authenticated
    @_executes
    async def post(self, cluster: str) -> None:
        body = self.body()
        with self.reporting_problems():
            result = await self.clusters.call(
                cluster, lambda client: wire.press(client, body.get("name"), body.get("arguments"))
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
        r"clusters/([\w-]+)/stop": StopHandler,
        r"clusters/([\w-]+)/changes": ChangesHandler,
        r"clusters/([\w-]+)/act": ActHandler,
        r"bokeh\.js": BokehHandler,
    }
    return [
        (url_path_join(base_url, "ipyray", path), handler, {"clusters": clusters})
        for path, handler in handlers.items()
    ]
