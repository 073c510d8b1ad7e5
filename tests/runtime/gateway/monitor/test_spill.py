import json

import pytest

from ipyray_runtime.gateway.monitor import spill
from ipyray_runtime.record import logs


def settings(**params):
    return {"object_spilling_config": json.dumps({"params": params})}


def test_only_the_nodes_own_files_count(tmp_path):
    for disk, node, size in (("a", "n1", 3), ("b", "n1", 4), ("a", "n2", 50)):
        folder = tmp_path / disk / f"ray_spilled_objects_{node}"
        folder.mkdir(parents=True)
        (folder / "file").write_bytes(bytes(size))

    def spilled(path):
        folders = spill.spill_folders(settings(directory_path=path), "n1")
        return sum(file.st_size for file in spill.files_in(folders))

    assert spilled(str(tmp_path / "a")) == 3
    assert spilled([str(tmp_path / disk) for disk in "abc"]) == 7


@pytest.mark.parametrize("found", [{}, {"object_spilling_config": ""}, settings(uri="bucket")])
def test_a_node_that_does_not_spill_to_files_has_no_folder(found):
    assert spill.spill_folders(found, "n1") == []


def test_the_state_log_counts_only_if_it_is_whole_and_the_nodes_own():
    state = "NodeManager:\nNode ID: n1\n- num bytes currently spilled: 420\n"
    assert logs.spilled_now(state, "n1") == 420
    assert logs.spilled_now(state, "n2") is None
    assert logs.spilled_now(state[:-2], "n1") is None
