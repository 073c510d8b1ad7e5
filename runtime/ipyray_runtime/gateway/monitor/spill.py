"""What a node has spilled now, and when. Its statistics only count all it ever spilled."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.record.probe_log import may_fail

# The raylet rewrites this log every 10 s. Raylets on one machine overwrite each other's.
STATE_LOG = "debug_state.txt"


def spill_folders(settings: Mapping[str, Any], node: str) -> list[Path]:
    """From a raylet's settings; none if it spills to something other than files."""
    with suppress(KeyError, TypeError, ValueError):
        folders = json.loads(settings["object_spilling_config"])["params"]["directory_path"]
        listed = [folders] if isinstance(folders, str) else folders
        return [Path(folder, f"ray_spilled_objects_{node}") for folder in listed]
    return []


def files_in(folders: Sequence[Path]) -> list[os.stat_result]:
    found = []
    for folder in folders:
        with may_fail("listing spilled files", OSError), os.scandir(folder) as files:
            for file in files:
                with may_fail("sizing a spilled file", FileNotFoundError):
                    found.append(file.stat())
    return found
