"""How much a node has spilled at this moment. Its statistics only count all it ever spilled."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ipyray_runtime.log import suppress

# The raylet rewrites this log every 10 s. Raylets on one machine overwrite each other's.
STATE_LOG = "debug_state.txt"


def spill_folders(settings: Mapping[str, Any], node: str) -> list[Path]:
    """From a raylet's settings; none if it spills to something other than files."""
    try:
        folders = json.loads(settings["object_spilling_config"])["params"]["directory_path"]
    except (KeyError, TypeError, ValueError):
        return []
    listed = [folders] if isinstance(folders, str) else folders
    return [Path(folder, f"ray_spilled_objects_{node}") for folder in listed]


def bytes_in(folders: Sequence[Path]) -> int:
    total = 0
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    total += file.stat().st_size
    return total


def bytes_logged(state: str, node: str) -> int | None:
    found = re.search(r"num bytes currently spilled: (\d+)\n", state)
    return int(found[1]) if found and f"Node ID: {node}" in state else None
