"""The same work in each tool, as a user who knows that tool would write it."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Peer:
    name: str
    imports: str
    start: str
    cells: dict[str, str]
    place: str = ""  # puts the array on the cluster by hand
    stop: str = ""
    actor: str = ""
    actor_call: str = ""


COUNTER = """
class Counter:
    total = 0
    def add(self, n):
        self.total += n
        return self.total
"""
FUNCTIONS = """
def increment(x): return x + 1
def total(data): return float(data.sum())
def make():
    import numpy
    return numpy.random.default_rng().random(12_500_000)
"""
RAY_FUNCTIONS = FUNCTIONS + "increment, total, make = map(ray.remote, (increment, total, make))"
RAY_CELLS = {
    "small": "y = ray.get(increment.remote(x))",
    "unchanged": "s = ray.get(total.remote(data))",
    "placed": "s = ray.get(total.remote(placed))",
    "reads_new": "s = ray.get(total.remote(data))",
    "returns_new": "made = ray.get(make.remote())",
}
MAKE = "made = np.random.default_rng().random(12_500_000)"
# With no proxy between, which is Ray Client at its fastest.
RAY_SERVER = """
with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
program = (
    "import ray, sys; from ray.util.client.server.server import serve;"
    "ray.init('local', num_cpus=2, object_store_memory=2e9, include_dashboard=False);"
    f"server = serve('127.0.0.1', {port}); print(flush=True); sys.stdin.read()"
)
head = subprocess.Popen([sys.executable, "-c", program], stdin=PIPE, stdout=PIPE)
head.stdout.readline()
ray.init(f"ray://127.0.0.1:{port}")
"""
DASK_IMPORTS = "import warnings; warnings.simplefilter('ignore')\nfrom distributed import Client"
DASK = "client = Client(n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=50)"
DASK_SUM = "s = client.submit(total, client.scatter(data, hash=False, direct=True)).result()"

LOCAL = "No cluster"  # the floor, and no peer
PEERS = {
    "ipyray": Peer(
        "ipyray",
        "%load_ext ipyray",
        "%cluster start --cpus 2 --object-store 2GB",
        {
            "small": "%%remote\ny = x + 1",
            "unchanged": "%%remote\ns = float(data.sum())",
            "placed": "%%remote\ns = float(placed.sum())",
            "reads_new": "%%remote\ns = float(data.sum())",
            "returns_new": f"%%remote\n{MAKE}",
        },
        place="%%remote --keep placed\nplaced = data * 2",
        stop="%cluster stop",
        actor=f"%%actor counter{COUNTER}",
        actor_call="counter.add(1)",
    ),
    "local": Peer(
        LOCAL,
        "",
        "pass",
        {
            "small": "y = x + 1",
            "unchanged": "s = float(data.sum())",
            "reads_new": "s = float(data.sum())",
            "returns_new": MAKE,
        },
    ),
    "ray": Peer(
        "Ray",
        "import ray",
        f"ray.init('local', num_cpus=2, object_store_memory=2e9)\n{RAY_FUNCTIONS}",
        RAY_CELLS,
        place="placed = ray.put(data)",
        stop="ray.shutdown()",
        actor=f"{COUNTER}counter = ray.remote(Counter).remote()",
        actor_call="ray.get(counter.add.remote(1))",
    ),
    "ray-client": Peer(
        "Ray Client",
        "import socket, subprocess, sys, ray\nfrom subprocess import PIPE",
        RAY_SERVER + RAY_FUNCTIONS,
        RAY_CELLS,
        place="placed = ray.put(data)",
        stop="ray.shutdown(); head.communicate()",
        actor=f"{COUNTER}counter = ray.remote(Counter).remote()",
        actor_call="ray.get(counter.add.remote(1))",
    ),
    "dask": Peer(
        "Dask",
        DASK_IMPORTS,
        DASK + FUNCTIONS,
        {
            "small": "y = client.submit(increment, x, pure=False).result()",
            "unchanged": DASK_SUM,
            "placed": "s = client.submit(total, placed, pure=False).result()",
            "reads_new": DASK_SUM,
            "returns_new": "made = client.gather(client.submit(make, pure=False), direct=True)",
        },
        place="placed = client.scatter(data, hash=False)",
        stop="client.shutdown()",
    ),
    "afar": Peer(
        "afar",
        f"{DASK_IMPORTS}\n%load_ext afar",
        DASK,
        {
            "small": "%%afar --get y\ny = x + 1",
            "unchanged": "%%afar --get s\ns = float(data.sum())",
            "placed": "%%afar --get s\ns = float(placed.sum())",
            "reads_new": "%%afar --get s\ns = float(data.sum())",
            "returns_new": f"%%afar --get made\n{MAKE}",
        },
        place="placed = client.scatter(data, hash=False)",
        stop="client.shutdown()",
    ),
    "ipyparallel": Peer(
        "ipyparallel",
        "import ipyparallel as ipp",
        "cluster = ipp.Cluster(n=2, log_level=50)\n"
        f"view = cluster.start_and_connect_sync()[0]\n{FUNCTIONS}",
        {
            "small": "y = view.apply_sync(increment, x)",
            "unchanged": "s = view.apply_sync(total, data)",
            "placed": "s = view.apply_sync(total, ipp.Reference('placed'))",
            "reads_new": "s = view.apply_sync(total, data)",
            "returns_new": "made = view.apply_sync(make); view.client.results.clear()",
        },
        place="view.push({'placed': data}, block=True)",
        stop="cluster.stop_cluster_sync()",
    ),
}
