"""The gateway's own tables behind its own protocol, with no Ray behind them."""

import asyncio
import json
import secrets
import threading
import time

import grpc

from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterRecord
from tests.end_to_end.browser import made_up


class StandIn:
    """Registers itself under `home` as a cluster, and publishes the rows that it is given."""

    def __init__(self, home, name="made-up", nodes=1):
        self.actions = []
        self.readers = []
        self.detail = {}
        self._tables = TableStore()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        address = f"127.0.0.1:{self._run(self._serve())}"
        self.put("cluster", {"cluster": made_up.cluster(name, nodes)})
        self.record = ClusterRecord(
            name, name, "remote", address, secrets.token_hex(), str(home), time.time()
        )
        self.record.save()
        self.connect = (
            "from ipyray.widgets import *\n"
            "from ipyray_runtime.cluster.control import connect\n"
            f"client = connect({name!r})\n"
        )

    def put(self, table, rows, drop=()):
        """`rows` is by key, or a list of rows that hold their "id" or "number"."""
        if not isinstance(rows, dict):
            rows = {str(row.get("id", row.get("number"))): row for row in rows}

        async def write():
            for key, row in rows.items():
                self._tables.put(table, key, row)
            for key in drop:
                self._tables.drop(table, key)

        self._run(write())

    def put_sweep(self, trials, name="sweep", **fields):
        self.put(f"trials/{name}", trials)
        self.put("sweeps", [made_up.sweep(trials, name, **fields)])

    def stop(self):
        if self._thread.is_alive():
            self.record.remove_files()
            self._run(self._server.stop(0))
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _serve(self):
        def method(handler, request):
            return grpc.unary_unary_rpc_method_handler(
                handler, request.FromString, pb.Json.SerializeToString
            )

        methods = {
            "Changes": method(self._changes, pb.ChangesRequest),
            "Act": method(self._act, pb.Action),
        }
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("ipyray.Gateway", methods)]
        )
        port = self._server.add_insecure_port("127.0.0.1:0")
        await self._server.start()
        return port

    async def _changes(self, request, _context):
        self.readers.append(tables := list(request.tables))
        try:
            changes = await self._tables.changes(tables, request.since, request.wait)
        finally:
            self.readers.remove(tables)
        return pb.Json(text=json.dumps(changes, allow_nan=False))

    async def _act(self, action, _context):
        arguments = json.loads(action.arguments)
        self.actions.append((action.name, arguments))
        answer = None
        if action.name == "trial.detail":
            answer = {"output": "", "pictures": [], "error": "", **self.detail}
        elif field := {"trial.curves": "curve", "trial.metrics": "metrics"}.get(action.name):
            table = f"trials/{arguments['sweep']}"
            answer = [self._tables.get(table, str(n))[field] for n in arguments["trials"]]
        return pb.Json(text=json.dumps(answer))
