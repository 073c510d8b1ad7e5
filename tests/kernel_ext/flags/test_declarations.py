import inspect
import pickle

import pytest

import ipyray
from ipyray.flags.run import ActorOptions, RunOptions
from ipyray.magics import autoremote, tune
from ipyray.sweeps import tuner_cells
from ipyray.sweeps.options import Options


@pytest.mark.parametrize(
    ("magic", "function", "kinds"),
    [
        ("remote", ipyray.remote, [RunOptions]),
        ("actor", ipyray.actor, [RunOptions, ActorOptions]),
        ("tune", ipyray.sweep, [RunOptions, Options]),
    ],
)
def test_each_declared_flag_is_a_keyword_of_the_magics_function(magic, function, kinds):
    keys = {flag.key for kind in kinds for flag in kind.flags(magic)}
    assert (keys | {"inputs"}) - inspect.signature(function).parameters.keys() <= {"tuner"}


def test_a_tuner_takes_the_flags_that_ray_tune_can_honour():
    keys = {flag.key for flag in tune.CELL.flags} - {*tuner_cells.IN_PLACE_OF, "tuner", "bg"}
    assert keys == inspect.signature(ipyray.tuner).parameters.keys() - {"build", "name", "wait"}


def test_each_flag_of_autoremote_is_a_keyword():
    keywords = inspect.signature(ipyray.autoremote).parameters.keys() - {"enabled"}
    assert {flag.key for flag in autoremote.ON.flags} == keywords


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: ipyray.remote(len, retries=1.5), "retries: 1.5 is not a whole"),
        (lambda: ipyray.remote(len, on="a", cpus=1), "only timeout and files apply"),
        (lambda: ipyray.actor(dict, replicas=0), "replicas: it must be 1 or more"),
        (lambda: ipyray.sweep(len, {}, mode=None), "mode: `None` is none of"),
        (lambda: ipyray.sweep(len, None, mode="min"), "space: it must be a dict"),
        (lambda: ipyray.start(nodes=1000), "nodes: ipyray starts at most"),
    ],
)
def test_a_bad_keyword_is_refused_by_its_name(call, said):
    with pytest.raises(ValueError, match=said):
        call()


def test_a_function_may_run_on_an_actor():
    assert ipyray.remote(len, on="a", timeout="1m")._placing == RunOptions(timeout=60)


def test_a_keyword_is_not_split_at_commas():
    assert ipyray.remote(len, files="a,b.csv")._placing.files == ["a,b.csv"]


def test_a_sweeps_retries_are_its_own():
    given = tune.CELL.parse("--max-failures 3 --space grid", {"grid": {"x": 1}}).given
    assert Options.from_flags("tune", given, name="s") == Options("s", retries=3, space={"x": 1})
    assert RunOptions.from_flags("tune", given) == RunOptions()


def test_a_remote_function_is_pickled_under_the_names_that_stored_sweeps_have():
    data = pickle.dumps(ipyray.remote(len, cpus=2), protocol=0)
    assert b"cipyray.cells.request\nPlacing\n" in data
    assert pickle.loads(data)._placing.cpus == 2
