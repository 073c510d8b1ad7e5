"""Adds ipyray's routes to a Jupyter server."""

import os

from jupyter_server.extension.application import ExtensionApp

from ipyray.widgets.wire import SERVED_HOME
from ipyray_lab import handlers
from ipyray_lab.clusters import Clusters
from ipyray_runtime import log, registry

# labextension/src/data/source.ts has the same number, and uses the routes only if they agree.
ROUTE_VERSION = 1


class Extension(ExtensionApp):
    name = "ipyray_lab"

    def initialize_settings(self) -> None:
        assert self.serverapp
        log.logger.parent = self.log
        self._clusters = Clusters()
        page_config = self.serverapp.web_app.settings.setdefault("page_config_data", {})
        page_config["ipyrayRoute"] = ROUTE_VERSION
        # Tells this server's kernels that their widgets get their rows here.
        os.environ[SERVED_HOME] = str(registry.home())

    def initialize_handlers(self) -> None:
        assert self.serverapp
        routes = handlers.routes(self.serverapp.base_url, self._clusters)
        self.serverapp.web_app.add_handlers(".*$", routes)  # type: ignore[no-untyped-call]

    async def stop_extension(self) -> None:
        self._clusters.close()
