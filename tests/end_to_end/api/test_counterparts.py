"""The counterparts of -i, -o, --dry-run, --tuner and %autoremote."""

import pytest


def test_a_functions_inputs_outputs_and_dry_run(check):
    check("""
        secret, table, kept, dropped = 7, bytes(50_000), [], []
        def work(n):
            kept.append(n), dropped.append(len(table))
            return eval("terces"[::-1]) + n

        with raises(NameError):
            ipyray.remote(work, outputs="kept")(1)
        there = ipyray.remote(work, inputs=["secret"], outputs=["kept"])
        assert (there(2), kept, dropped) == (9, [1, 2], [])
        assert (there.map([3, 4]), kept) == ([10, 11], [[1, 2, 3], [1, 2, 4]])

        sizes = there.dry_run(bytes(200_000))
        assert list(sizes)[:2] == ["(arguments)", "table"] and "secret" in sizes, sizes
        assert 50_000 <= sizes["table"] < 51_000 and dropped == []
        with raises(ValueError, match="inputs: `1st` cannot name a variable"):
            ipyray.remote(work, inputs=["1st"])
    """)


@pytest.mark.long
def test_an_actors_and_a_sweeps_inputs(check):
    check("""
        secret = 7
        read = lambda *_: eval("terces"[::-1])
        assert ipyray.actor(read, name="reader", inputs=["secret"])().real == 7
        assert ipyray.sweep(read, {}, mode="max", name="reads", inputs=["secret"]).best.score == 7
    """)


@pytest.mark.long
def test_a_tuner_is_a_sweep(check):
    check("""
        secret = 7
        Path("floor.txt").write_text("100")
        def dig():
            from ray import tune
            floor = eval("terces"[::-1]) + int(os.environ["DEEPER"] + Path("floor.txt").read_text())
            return tune.Tuner(
                lambda config: {"depth": floor + config["x"]},
                param_space={"x": tune.grid_search([2, 1])},
                tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True),
            )

        dug = ipyray.tuner(
            dig, metric="depth", mode="min", name="dug", seed=0, inputs=["secret"], pip=[],
            env={"DEEPER": "1"}, files=["floor.txt"], force=True, fresh=True, wait=False,
            track=None,
        ).wait()
        assert (dug.best.config, dug.best.score) == ({"x": 1}, 1108)
        assert len(ipyray.tuner(dig, name="dug", resume=True).trials) == 2
        with raises(TypeError, match="lambda: Tuner"):
            ipyray.tuner(object())
    """)


@pytest.mark.long
def test_autoremotes_keywords(check, notebook):
    try:
        check("""
            secret, kernel = 7, os.getpid()
            Path("sent.txt").touch()
            ipyray.autoremote(
                True, cpus=0.5, gpus=0, gpu_type="", memory="1MiB", resources={"token": 1},
                timeout="5m", retries=1, node="head", isolate=True, inputs=["secret"],
                keep=["large"], pip=[], env={"WHERE": "there"}, files=["sent.txt"], force=True,
            )
        """)
        check("""
            assert reserved() == {"CPU": 0.5, "memory": 2**20, "token": 1}
            large = os.environ["WHERE"], eval("terces"[::-1])
            with ipyray.local():
                assert large.get() == ("there", 7) and os.getpid() == kernel
        """)
        check("ipyray.autoremote(each_node=True)")
        assert check("os.getpid() == kernel").result == "[False]"
        check("ipyray.autoremote(bg=True)")
        check("6 * 7")
        check("%%local\nassert [it.result() for k, it in [*vars().items()] if 'job_' in k] == [42]")
        check("team = ipyray.actor(dict, name='team', replicas=2)()")
        check("ipyray.autoremote(on=team, ranks=[1])")
        assert check("os.environ['RANK']").result == "['1']"
        check("with raises(ValueError, match='`on`'):\n    ipyray.autoremote(on=team, cpus=1)")
    finally:
        check("ipyray.autoremote(False)")
    check("assert os.getpid() == kernel")
