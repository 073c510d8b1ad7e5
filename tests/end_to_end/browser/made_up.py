"""Rows for clusters and sweeps larger, or stranger, than a test could start."""

import math
import random
import time
from collections import Counter

OWNER = {"notebook": "/made/up.ipynb", "cell_id": "made-up", "cell_number": 7}


def trial(number, state="done", reports=30, group=None, **fields):
    group = number if group is None else group
    draw, noise = random.Random(group), random.Random(f"noise {number}")
    config = {
        "lr": 10 ** draw.uniform(-4, -1),
        "width": draw.choice([32, 64, 128, 256]),
        "dropout": draw.uniform(0, 0.5),
        "activation": draw.choice(["relu", "tanh", "gelu"]),
    }
    ceiling = 0.99 - 0.09 * (math.log10(config["lr"]) + 2.3) ** 2 - 0.1 * config["dropout"]
    rate = 0.05 + config["lr"] ** 0.35
    curve = [
        (step, ceiling * (1 - 0.8 * math.exp(-rate * step)) + noise.gauss(0, 0.004))
        for step in range(1, reports + 1)
    ]
    score = curve[-1][1] if curve else None
    return {
        "number": number,
        "group": group,
        "state": state,
        "config": config,
        "score": score,
        "metrics": {"accuracy": score, "loss": -math.log(score)} if curve else {},
        "curve": curve,
        "reports": reports,
        "started": time.time() - reports / 10,
        "seconds": reports / 10,
        "error": "",
        **fields,
    }


def sweep(trials, name="sweep", **fields):
    done = [row for row in trials if row["state"] == "done"]
    scales = {"lr": "log", "width": "category", "dropout": "linear", "activation": "category"}
    return {
        "id": name,
        "name": name,
        "state": "running",
        "detail": "",
        "metric": "accuracy",
        "mode": "max",
        "dimensions": [{"name": name, "scale": scale} for name, scale in scales.items()],
        "columns": ["accuracy", "loss"],
        "metrics": ["accuracy", "loss"],
        "total": len(trials),
        "counts": dict(Counter(row["state"] for row in trials)),
        "best": max(done, key=lambda row: row["score"])["number"] if done else None,
        "seeds": 1,
        "started": time.time() - 60,
        "seconds_left": 42,
        "importance": {"lr": 0.78, "dropout": 0.14, "width": 0.05, "activation": 0.03},
        "owner": OWNER,
        **fields,
    }


def cluster(name, nodes):
    return {
        "id": name,
        "name": name,
        "state": "running",
        "local": False,
        "started": time.time() - 900,
        "ray_address": "",
        "ray_version": "",
        "total": {"CPU": 16.0 * nodes},
        "free": {"CPU": 5.0 * nodes},
    }


def sample(index, when):
    wave = math.sin(when / 40 + index) / 2 + 0.5
    return {
        "node": f"node-{index}",
        "time": when,
        "cpu_percent": 20 + 60 * wave + random.Random(f"{index} {when}").uniform(0, 15),
        "gpu_percent": None,
        "memory_used": int(9e9 + 12e9 * wave),
        "open_files": 300 + int(200 * wave),
        "store_used": int(3e9 * wave),
        "spilled": 0,
    }


def node(index, **fields):
    figures = sample(index, time.time())
    return {
        "id": figures.pop("node"),
        "name": f"worker-{index}" if index else "head",
        "address": "",
        "state": "alive",
        "cause": "",
        "last_heard": figures.pop("time"),
        "resources": {"CPU": 16.0},
        "memory_total": 32_000_000_000,
        "open_files_limit": 1024,
        "store_total": 8_000_000_000,
        **figures,
        **fields,
    }


def actor(index, nodes=1, **fields):
    return {
        "id": f"actor-{index}",
        "name": f"runner_{index}",
        "class_name": "EnvRunner",
        "state": "alive",
        "node": f"node-{index % nodes}",
        "pid": 1000 + index,
        "started": time.time() - 300,
        "ended": None,
        "restarts": 0,
        "cause": "",
        "incident": "",
        "owner": OWNER,
        **fields,
    }


def incident(index, **fields):
    when = time.time() - 600 + index % 500
    casualty = {"kind": "actor", "name": f"runner_{index}", "time": when, "restarted": False}
    return {
        "id": f"incident-{index}",
        "time": when,
        "title": f"`runner_{index}` crashed with SIGSEGV",
        "normal": False,
        "explanation": f"ActorDied: `runner_{index}` died because it crashed with SIGSEGV.",
        "casualties": [{**casualty, "owner": OWNER}],
        **fields,
    }


def value(index, **fields):
    return {
        "id": f"value-{index}",
        "name": f"block_{index}",
        "kind": "kept",
        "type_name": "ndarray",
        "size": 80_000_000 * (index + 1),
        "owner": OWNER,
        "releasable": True,
        **fields,
    }
