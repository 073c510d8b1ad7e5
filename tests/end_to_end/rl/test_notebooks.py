"""The RL notebooks, with budgets that are too short to learn. `full.py` has the real ones."""

import pytest

from tests.end_to_end.rl.full import TARGETS, figure, outputs_of, plays_an_episode
from tests.harness import run_notebook_file, stop_clusters

RANGES = {"04-rl-cartpole.ipynb": (8, 500), "04-rl-own-environment.ipynb": (-5, 5)}


@pytest.fixture(scope="module")
def notebooks_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("rl-home")
    yield home
    stop_clusters(home)


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_notebook_trains_and_plays(name, notebooks_home, tmp_path):
    document = run_notebook_file(name, notebooks_home, tmp_path, env={"RL_QUICK": "1"})
    assert plays_an_episode(document)
    low, high = RANGES[name]
    assert all(low <= figure(document, words) <= high for words in TARGETS[name])
    assert [each.text for each in outputs_of(document) if each.get("name") == "stderr"] == []
