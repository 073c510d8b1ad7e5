"""Everyday work, both ways of attaching, on workers that have neither ipyray nor the folder."""

import pytest

from tests.end_to_end.network.site import WORKERS


def test_attaching_says_what_was_found(attached):
    greeting = attached.greeting
    assert "Attached to cluster" in greeting.stdout
    assert "3 nodes, 2 CPUs, 2 GPUs" in greeting.stdout
    assert "does not share this folder" in greeting.stdout
    assert greeting.stderr == ""


def test_the_workers_have_no_ipyray_of_their_own(site):
    for module in ("ipyray", "ipyray_runtime", "xxhash", "IPython"):
        said = site.head.run(site.node_python, "-Pc", f"import {module}", check=False)
        assert "ModuleNotFoundError" in said


@pytest.mark.long
def test_the_quickstart(attached):
    attached.run(
        """
        from sklearn.datasets import load_iris
        from sklearn.tree import DecisionTreeClassifier
        X, y = load_iris(return_X_y=True)
        model = original = DecisionTreeClassifier()
        """
    )
    cell = attached.run(
        """%%remote --node worker1
import socket
from IPython.display import HTML
model.fit(X, y)
print("on", socket.gethostname())
display(HTML("<b>fitted</b>"))
model.score(X, y)"""
    )
    assert (cell.stdout, cell.stderr, cell.result) == ("on worker1\n", "", "1.0")
    assert any(shown.get("text/html") == "<b>fitted</b>" for shown in cell.displays)
    assert attached.value("model is original and model.score(X, y)") == 1


def test_an_actor_is_called_from_another_host_and_its_crash_is_explained(attached):
    attached.run(
        """%%actor counter --node worker2
class Counter:
    total = 0
    def add(self, amount):
        self.total += amount
        return self.total
    def crash(self):
        __import__("ctypes").string_at(0)"""
    )
    assert attached.value("counter.add(2)") == 2
    assert attached.run("%%remote --node worker1\ncounter.add(3)").result == "5"
    assert "SIGSEGV" in attached.fails("counter.crash()", "ActorDied").message
    explained = attached.run("%why")
    said = explained.stdout + "".join(shown["text/plain"] for shown in explained.displays)
    assert "`counter`" in said and "SIGSEGV" in said


def test_a_sweep(attached):
    attached.run(
        """%%tune search --metric loss --mode min --keep square
x = tune.grid_search([3, 1, 2])
square = x * x
tune.report(loss=square)"""
    )
    assert attached.value("list(search.trials.state)") == ["done"] * 3
    assert attached.value("[search.best.config['x'], search.best.get('square')]") == [1, 1]


def test_the_views(attached):
    attached.run("%%remote --keep block\nblock = bytes(2_000_000)")
    attached.eventually("ipyray.cluster().nodes().memory_total.notna().all()")
    attached.eventually("'block' in list(ipyray.cluster().objects().name)")
    status = attached.run("%cluster status")
    shown = "".join(display.get("text/plain", "") for display in status.displays)
    assert all(name in shown for name in ("head", *WORKERS, "block"))
    logged = attached.run("%cluster logs worker1").stdout
    assert "raylet" in logged and "state-dump" not in logged


@pytest.mark.long
def test_each_node_includes_a_head_with_no_cpus(laptop):
    laptop.run("%%remote names --each-node\n__import__('socket').gethostname()")
    assert sorted(laptop.value("names")) == ["head", *WORKERS]
    refused = laptop.fails("%%remote --each-node --cpus 1\n1", "Unschedulable")
    assert "node head has 0" in refused.message


@pytest.mark.long
def test_an_input_over_the_limit_names_rays_own_flag(laptop):
    laptop.run("huge = __import__('numpy').zeros(1_600_000_000, dtype='uint8')")
    refused = laptop.fails("%remote len(huge)", "NotSerializable")
    laptop.run("del huge")
    assert "start Ray on node head with a larger --object-store-memory" in refused.message


def test_ray_init_is_said_not_to_join(laptop):
    # A real one would start a second cluster, on the laptop.
    driver = "sys.modules['ray'] = types.SimpleNamespace(is_initialized=lambda: True)"
    first, second = laptop.run(f"import sys, types\n{driver}"), laptop.run("pass")
    laptop.run("del sys.modules['ray']")
    assert "`ray.init()` does not join cluster" in first.stdout
    assert second.stdout == ""


def test_only_the_needed_modules_travel(attached):
    (attached.folder / "rates.py").write_text("RATE = 3")
    (attached.folder / "pricing.py").write_text("import rates\ndef fee(): return rates.RATE")
    (attached.folder / "private.py").write_text("")
    attached.run("import pricing, private")
    cell = attached.run(
        "%%remote\nimport importlib.util\npricing.fee(), importlib.util.find_spec('priv' + 'ate')"
    )
    assert cell.result == "(3, None)"


def test_a_file_is_missed_by_name_and_then_sent(attached):
    (attached.folder / "goal.txt").write_text("0.3")
    missed = attached.fails("%%remote\nopen('goal.txt').read()", "FileNotFoundError")
    assert "only on the notebook's machine" in missed.traceback
    assert attached.run("%%remote --files goal.txt\nopen('goal.txt').read()").result == "'0.3'"


@pytest.mark.long
def test_a_folder_that_every_node_sees_is_used(site, laptop):
    shared = site.network.root / "shared"
    shared.mkdir()
    laptop.run(f"%cd -q {shared}")
    laptop.run("%%remote\nwith open('made.txt', 'w') as file: file.write('there')\ndel file")
    assert [(file.name, file.read_text()) for file in shared.iterdir()] == [("made.txt", "there")]
    laptop.run(f"%cd -q {laptop.folder}")
    assert "does not share this folder" in laptop.run("%remote 1").stdout


def test_a_library_that_differs_gives_one_warning_and_is_named_when_a_value_fails(laptop):
    versions = "ledger-kit is 2.0 in this notebook, and 1.0 on head, worker1, worker2"
    laptop.run("import ledger\nsheet, sales = ledger.Sheet(), ledger.Book()")
    first, second = (laptop.run("%%remote\ntype(sheet).__name__") for _ in range(2))
    assert first.stdout.count(versions) == 1
    assert (second.stdout, second.result) == ("", "'Sheet'")
    going = laptop.fails("%%remote\nsales", "NotSerializable").message
    assert "`sales`" in going and versions in going
    coming = laptop.fails("%%remote\nold = ledger.Scroll()", "NotSerializable").message
    assert "`old`" in coming and versions in coming


@pytest.mark.long
def test_gpus_are_placed_and_shared_by_fractions(laptop):
    look = "import os\nos.environ.get('CUDA_VISIBLE_DEVICES'), os.getpid()"
    laptop.run("%env CUDA_VISIBLE_DEVICES=7")
    laptop.run(f"%%actor left --gpus 0.5\n{look}\ndevices = os.environ['CUDA_VISIBLE_DEVICES']")
    laptop.run(f"%%remote half --gpus 0.5\n{look}")
    assert laptop.value("half[0]") == laptop.value("left.devices") in ("0", "1")
    laptop.run("%actor kill left")
    laptop.run(f"%%remote both --gpus 2\n{look}")
    assert sorted(laptop.value("both[0]").split(",")) == ["0", "1"]
    # A process cannot be given other GPUs than it began with.
    assert laptop.value("half[1] != both[1]")
    assert "largest node has 2" in laptop.fails("%%remote --gpus 3\n1", "Unschedulable").message


@pytest.mark.long
def test_env_is_for_one_cell(laptop):
    look = "__import__('os').getenv('WHO')"
    assert laptop.run(f'%%remote --env "WHO=the world"\n{look}').result == "'the world'"
    assert laptop.run(f"%%remote\n{look}").result is None


@pytest.mark.long
def test_pip_and_env(site, laptop):
    wheel = site.build_wheel("greeter", "WORD = 'hello'")
    cell = laptop.run(
        f"""%%remote --node worker2 --pip {wheel} --env PIP_NO_INDEX=1 --env "WHO=the world"
import os
f"{{__import__('greeter').WORD}} {{os.environ['WHO']}}" """
    )
    assert cell.result == "'hello the world'"
    after = "%%remote --node worker2\nimport os\nassert 'WHO' not in os.environ\nimport greeter"
    laptop.fails(after, "ModuleNotFoundError")


@pytest.mark.parametrize("verb", ["add-node", "kill-node worker1", "restart"])
def test_ray_is_not_ipyrays_to_change(laptop, verb):
    assert "ipyray" in laptop.fails(f"%cluster {verb}", "IpyrayError").message


def test_a_notebook_detaches_and_comes_back_without_the_token(site, laptop):
    laptop.run("%%remote --keep kept\nkept = [4]")
    laptop.run("%cluster detach")
    assert "has left" in laptop.fails("%remote 1", "ClusterLost").message
    assert "kept" in laptop.run(site.line).stdout
    assert laptop.value("kept.get()") == [4]


@pytest.mark.long
def test_auto_finds_the_same_gateway_and_stop_spares_ray(site, on_head, laptop):
    name = on_head.value("ipyray.cluster().name")
    assert f"`{name}`" in on_head.run("%cluster attach auto").stdout
    assert "Its Ray cluster goes on" in on_head.run("%cluster stop").stdout
    assert on_head.cluster(name) is None
    site.close_on_head()
    assert laptop.run("%remote 1 + 1").result == "2"


@pytest.mark.long
def test_a_notebook_beside_a_served_gateway_shares_it_and_cannot_stop_it_unawares(site, laptop):
    beside = site.open_notebook(site.head)
    assert "`served-8790`" in beside.run(f"%cluster attach {site.address}").stdout
    assert "for everyone.\nAdd -f" in beside.fails("%cluster stop", "IpyrayError").message
    beside.run("%cluster detach")
    assert laptop.run("%remote 1 + 1").result == "2"


def test_the_command_attaches_and_detaches(site, laptop):
    flags = [*site.line.split()[2:], "--token-file", site.token_file, "--name", "team"]
    assert "3 nodes" in site.laptop.ipyray("attach", *flags)
    assert "Left cluster `team`" in site.laptop.ipyray("detach", "team")
    assert laptop.cluster("team") is None
    assert laptop.run("%remote 1 + 1").result == "2"
