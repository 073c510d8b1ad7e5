"""The keywords of `remote` and `actor`, and the methods of what they return."""

import zipfile

import pytest

pytestmark = pytest.mark.long


def test_a_function_reserves_resources(check):
    check("""
        got = ipyray.remote(reserved, cpus=0.5, memory="1MiB", resources={"token": 1})()
        assert got == {"CPU": 0.5, "memory": 2**20, "token": 1}, got
        with raises(errors.IpyrayError, match="absent.csv"):
            ipyray.remote(reserved, files=["absent.csv"])()
    """)


def test_a_functions_ways_of_running(check):
    check("""
        power = ipyray.remote(lambda x, y=2: x**y, name="power")
        assert (power(3), power.map([1, 2], y=3), power.each_node(4)) == (9, [1, 8], [16])
        job = power.remote(5)
        assert (job.result(timeout="1m"), job.done(), job.cancel()) == (25, True, False)
        assert ipyray.get("power") is job
        assert power.map_remote([2, 3], 3).results(timeout=60) == [8, 27]
        ref = ipyray.remote(abs, name="size").keep(-4)
        assert (ref.name, ref.get(), ipyray.get(name="size").get()) == ("size", 4, 4)
        assert "size" in ipyray.cluster().objects().to_string()

        log = []
        job = ipyray.remote(lambda: log.append(1)).remote()
        job.pull(timeout=60)
        assert log == [1]
    """)


def test_a_jobs_waits_time_out_and_it_goes_on(check):
    check("""
        job = ipyray.remote(time.sleep, name="nap").remote(900)
        for wait in (job.result, job.results, job.pull):
            with raises(errors.RemoteTimeout):
                wait(timeout=0)
        until(lambda: "nap" in ipyray.cluster().jobs().name.tolist())
        assert (job.cancel(), job.state) == (True, "cancelled")
    """)


def test_a_functions_process_and_limits(check):
    check("""
        pid = ipyray.remote(os.getpid, isolate=True)
        assert pid() != pid()
        assert ipyray.remote(os.getenv, env={"WHO": "me"})("WHO") == "me"
        assert ipyray.remote(lambda: os._exit(1) if first_time("tried") else 2, retries=1)() == 2
        with raises(errors.RemoteTimeout):
            ipyray.remote(time.sleep, timeout="0.2s")(900)
    """)


def test_an_actor_reserves_resources_and_runs_functions(check):
    check("""
        import threading
        class Box:
            def __init__(self, total): self.total, self.barrier = total, threading.Barrier(2)
            def facts(self): return reserved(), os.getenv("WHO"), os.getpid()
            def meet(self): return self.barrier.wait(60)
            def say(self): print("hello")

        box = ipyray.actor(
            Box, name="box", cpus=0.5, memory="1MiB", resources={"token": 1}, env={"WHO": "me"},
            concurrency=2,
        )(total=3)
        resources, who, pid = box.facts()
        assert (resources, who) == ({"CPU": 0.5, "memory": 2**20, "token": 1}, "me"), resources
        assert {job.result() for job in [box.meet.remote(), box.meet.remote()]} == {0, 1}
        assert ipyray.get("box") == box and "meet()" in box.getdoc()
        box.say()
        until(lambda: ipyray.actor_logs(box) == "hello\\n")
        assert ipyray.cluster().actors().query("pid == @pid").name.tolist() == ["box"]

        for on in (box, "box"):
            there = ipyray.remote(os.getpid, on=on)
            assert there() == there.remote().result() == there.keep().get() == pid
        with raises(errors.RemoteTimeout):
            ipyray.remote(lambda: [time.sleep(0.01) for _ in range(9999)], on=box, timeout=0.2)()
        with raises(ValueError, match="only timeout and files"):
            ipyray.remote(os.getpid, on=box, cpus=1)
    """)


def test_a_function_runs_on_an_actor(check):
    check("""
        home = ipyray.actor(lambda: os, name="home")()
        assert ipyray.remote(os.getpid, on=home)() == home.getpid()
        assert ipyray.remote(lambda x: x + 1, on="home").remote(1).result() == 2
    """)


def test_an_actor_is_kept_restarted_and_killed(check):
    check("""
        class Tally:
            total = 0
            def crash(self): os._exit(3)
        tally = ipyray.actor(Tally, restarts=1)()
        tally.total = 5
        class Tally(Tally):
            version = 2
        ipyray.actor(Tally, restarts=1, keep_state=True)()
        assert (tally.total, tally.version) == (5, 2)
        with raises(errors.ActorDied, match="exit code 3"):
            tally.crash()
        assert tally.total == 0

        explanation = ipyray.why("Tally", report="report.html")
        assert "Tally" in explanation.summary and "Tally" in Path("report.html").read_text()
        assert "Tally" in ipyray.cluster().events().to_string()

        tally.total = 7
        ipyray.restart_actor(tally)
        assert tally.total == 0
        ipyray.kill_actor("Tally")
        with raises(errors.ActorDied):
            tally.total
    """)


def test_an_actors_replicas_and_limits(check):
    check("""
        team = ipyray.actor(lambda: os, name="team", replicas=2)()
        assert (len(team), team.getenv("RANK"), team[1].getenv("RANK")) == (2, ["0", "1"], "1")
        assert ipyray.remote(os.getenv, on=team)("RANK") == ["0", "1"]
        assert ipyray.remote(os.getenv, on=team[1])("RANK") == "1"
        kept = ipyray.remote(os.getenv, on=team).keep("RANK")
        assert [ref.get() for ref in kept] == ["0", "1"]
        with raises(errors.RemoteTimeout):
            ipyray.actor(time.sleep, timeout=0.2)(900)
        with raises(errors.IpyrayError, match="absent.csv"):
            ipyray.actor(dict, files=["absent.csv"])()
    """)


def test_packages_are_installed_for_functions_actors_and_sweeps(check, notebook):
    with zipfile.ZipFile(notebook.folder / "greeter-1-py3-none-any.whl", "w") as wheel:
        info = "greeter-1.dist-info"
        wheel.writestr("greeter.py", "NUMBER = 4")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    check("""
        pip, env = [str(Path("greeter-1-py3-none-any.whl").absolute())], {"PIP_NO_INDEX": "1"}
        def number(*_): return __import__("greeter").NUMBER
        assert ipyray.remote(number, pip=pip, env=env)() == 4
        assert ipyray.actor(number, pip=pip, env=env)().real == 4
        assert ipyray.sweep(number, {}, mode="max", pip=pip, env=env).best.score == 4
        with raises(ModuleNotFoundError):
            ipyray.remote(number)()
    """)
