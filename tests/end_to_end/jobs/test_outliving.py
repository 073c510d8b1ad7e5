"""What outlives a kernel, and whose names are whose."""

import pytest

PLAIN_RAY_PRINTS = """
import os, time
ray.get(ray.remote(lambda: print("from a plain task")).remote())
while not os.path.exists("seen"): time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("kill", "length"),
    [
        pytest.param(True, 1_000_000, id="SIGKILL"),
        pytest.param(False, 62_500_000, id="clean restart", marks=pytest.mark.long),
    ],
)
def test_a_new_kernel_finds_the_actor_the_job_and_the_array(
    shared_home, open_notebook, kill, length
):
    notebook = open_notebook(shared_home)
    notebook.run("%%actor counter\ntotal = 0\ndef add(n):\n    global total\n    total += n")
    notebook.run("counter.add(5)")
    notebook.run(f"%%remote --keep block\nimport numpy as np\nblock = np.arange({length})")
    notebook.run(
        "%%remote job --bg\nimport os, time\nprint('before')\n"
        "while not os.path.exists('go'): time.sleep(0.02)\nprint('after')\nmade = 6\nmade * 7"
    )
    notebook.eventually("job.output")
    notebook.restart(kill=kill)
    (notebook.folder / "go").touch()

    listed = notebook.run("%cluster start").stdout
    assert all(f"`{name}`" in listed for name in ("counter", "block", "job"))
    notebook.run("counter, block, job = map(ipyray.get, ['counter', 'block', 'job'])\njob.pull()")
    assert notebook.value("[counter.total, job.result(), made, job.output]") == [
        5,
        42,
        6,
        "before\nafter\n",
    ]
    read = notebook.run("%%remote\nblock.nbytes, int(block[-1])")
    assert read.result == str((8 * length, length - 1))
    assert (
        "Did you mean `counter`?" in notebook.fails("ipyray.get('countr')", "IpyrayError").message
    )
    notebook.run("%actor kill counter\ndel block, job")


@pytest.mark.long
def test_two_notebooks_use_the_same_names_without_meeting(shared_home, open_notebook, tmp_path):
    first, second = (
        open_notebook(shared_home, tmp_path, path=path) for path in ("a.ipynb", "b.ipynb")
    )
    twin = open_notebook(shared_home, tmp_path, path="a.ipynb")
    notebooks = {"first": first, "second": second, "twin": twin}
    for owner, notebook in notebooks.items():
        cell = notebook.run(f"%%actor shared\nowner = {owner!r}\nprint(owner)")
        assert ("has its own" in cell.stdout) == (notebook is twin)
        notebook.run(f"%%remote job --bg\n{owner!r}")
        notebook.run(f"%%remote --keep value\nvalue = {owner!r}")
    for owner, notebook in notebooks.items():
        seen = "[ipyray.get('shared').owner, ipyray.get('job').result(), ipyray.get('value').get()]"
        assert notebook.value(seen) == [owner] * 3
        assert notebook.run("%cluster logs shared").stdout == f"{owner}\n"
    assert "other notebooks have work" in first.fails("%cluster stop", "IpyrayError").message
    for notebook in notebooks.values():
        notebook.run("%actor kill shared\ndel job, value")


@pytest.mark.long
def test_a_script_with_no_shell_has_it_all(shared_home, run_script):
    output = run_script(
        shared_home,
        """
        import sys
        import ipyray

        class Counter:
            def __init__(self, total): self.total = total
            def add(self, n):
                self.total += n
                return self.total

        scale = 10
        def grow(values, by=1):
            print("growing")
            values.append(by * scale)
            return len(values)

        ipyray.start()
        values = []
        assert ipyray.remote(grow, cpus=2, timeout="1m")(values, by=2) == 1 and values == [20]
        assert ipyray.remote(lambda n, k: n * k).map(range(3), 5) == [0, 5, 10]
        assert ipyray.remote(abs, name="job").remote(-3).result() == 3
        assert ipyray.remote(abs).each_node(-1) == [1]
        kept = ipyray.remote(range).keep(4)
        assert ipyray.remote(sum)(kept) == 6 and kept.get() == range(4)
        counter = ipyray.actor(Counter, name="counter")(total=1)
        assert counter.add(2) == 3 and counter.add.remote(1).result() == 4
        assert ipyray.get("counter") == counter
        assert ipyray.remote(lambda c: c.add(1))(counter) == 5
        ipyray.restart_actor(counter)
        assert counter.total == 1
        ipyray.kill_actor(counter)
        try:
            counter.add(1)
        except ipyray.errors.ActorDied as error:
            print(error)
        assert "ray" not in sys.modules and "IPython" not in sys.modules
        """,
    )
    assert "growing\n" in output
    assert "`counter` was killed on request" in output


def test_a_ray_init_in_the_notebook_shares_references_with_cells(shared_home, open_notebook):
    notebook = open_notebook(shared_home)
    notebook.run("%cluster start")
    assert "Ray driver" in notebook.run("import ray\nray.init();").stdout
    notebook.run("ref = ray.put([1, 2])")
    assert notebook.run("%%remote\nray.get(ref)").result == "[1, 2]"
    notebook.run("ray.shutdown()")


@pytest.mark.long
def test_a_ray_init_in_the_notebook_joins_the_cluster_and_is_disconnected_first(open_notebook):
    notebook = open_notebook()
    for round_ in range(2):
        notebook.run("%cluster restart --cpus 1 --resources mine=7")
        cell = notebook.run("import ray\nray.init();")
        assert ("Ray driver" in cell.stdout) == (round_ == 0)
        assert notebook.value("ray.cluster_resources()['mine']") == 7
        notebook.run("ref = ray.put([1, 2])")
        assert notebook.run("%%remote\nray.get(ref)").result == "[1, 2]"
    printing = notebook.submit(PLAIN_RAY_PRINTS)
    notebook.wait_until(lambda: "from a plain task" in printing.stdout)
    (notebook.folder / "seen").touch()
    assert notebook.finish(printing).error is None
    notebook.run("%cluster stop")
    assert notebook.value("ray.is_initialized()") is False
