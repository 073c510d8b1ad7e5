"""The keywords of `sweep` and `ipyray.tune`, and the methods of sweeps and trials."""

import pytest

pytestmark = pytest.mark.long


def test_dimensions_draw_from_their_ranges(check):
    check("""
        space = {
            "u": tune.uniform(lower=1, upper=2),
            "qu": tune.quniform(lower=1, upper=2, q=0.5),
            "lu": tune.loguniform(lower=1, upper=2, base=2),
            "qlu": tune.qloguniform(lower=1, upper=2, q=0.5, base=2),
            "i": tune.randint(lower=2, upper=4),
            "qi": tune.qrandint(lower=2, upper=4, q=2),
            "li": tune.lograndint(lower=2, upper=4, base=2),
            "qli": tune.qlograndint(lower=2, upper=4, q=2, base=2),
            "n": tune.randn(mean=1.5, sd=0.01),
            "qn": tune.qrandn(mean=1.5, sd=0.01, q=0.5),
            "c": tune.choice(categories="ab"),
            "g": tune.grid_search(values=[7, 8]),
            "f": tune.sample_from(func=lambda config: config["g"] + 1),
        }
        drawn = ipyray.sweep(lambda config: config["u"], space, mode="min", samples=3, name="drawn")
        rows = drawn.trials
        assert rows[["u", "lu", "n"]].stack().between(1, 2).all() and rows.n.nunique() == 6
        assert {*rows.qu, *rows.qlu} <= {1, 1.5, 2} and set(rows.qn) == {1.5}
        assert {*rows.i, *rows.li} <= {2, 3} and {*rows.qi, *rows.qli} <= {2, 4}
        assert set(rows.c) <= {"a", "b"} and sorted(rows.f) == [8, 8, 8, 9, 9, 9]
        assert (drawn.name, drawn.best.score) == ("drawn", rows.u.min())
    """)


def test_a_trial_has_its_resources_process_and_context(check):
    check("""
        def facts(config):
            context = tune.get_context()
            assert context.get_experiment_name() == "facts"
            assert Path(context.get_trial_dir()).is_dir()
            assert context.get_trial_resources().required_resources["CPU"] == 0.5
            found = reserved(), os.getenv("WHO"), config["seed"]
            own = os.getpid(), context.get_trial_id(), context.get_trial_name()
            return {"size": config["seed"], "found": found, "own": own}

        sweep = ipyray.sweep(
            facts, {}, metric="size", mode="max", seeds=2, keep=["found", "own"], isolate=True,
            cpus=0.5, memory="1MiB", resources={"token": 1}, env={"WHO": "me"},
        )
        got = sweep.best.get("found")
        assert got == ({"CPU": 0.5, "memory": 2**20, "token": 1}, "me", 1), got
        assert all(a != b for a, b in zip(*(trial.get(name="own") for trial in sweep)))
        with raises(errors.IpyrayError, match="absent.csv"):
            ipyray.sweep(facts, {}, mode="max", files=["absent.csv"])
    """)


def test_runs_are_repeated_resumed_and_loaded(check):
    check("""
        import optuna
        from ipyray import session
        offset, space = 0, {"x": tune.uniform(0, 1)}
        def shifted(config): return config["x"] + offset

        first = ipyray.sweep(shifted, space, mode="min", seed=1, samples=2)
        second = ipyray.sweep(shifted, space, mode="min", seed=1, samples=2, fresh=True)
        assert first.journal != second.journal and list(first.trials.x) == list(second.trials.x)
        offset = 10
        resumed = ipyray.sweep(shifted, space, mode="min", seed=1, samples=3, resume=True)
        assert (resumed.journal, len(resumed)) == (second.journal, 3) and resumed[2].score < 1
        assert resumed[0].replay() == resumed[0].score + 10
        own = session.current().notebook
        assert ipyray.load_sweep("shifted", run=1, notebook=own).journal == first.journal
        with raises(errors.IpyrayError, match="no sweep"):
            ipyray.load_sweep("shifted", notebook="another.ipynb")

        sampler = optuna.samplers.PartialFixedSampler({"x": 0.25}, optuna.samplers.RandomSampler())
        assert ipyray.sweep(shifted, space, mode="min", search=sampler).best.config == {"x": 0.25}
    """)


def test_trials_are_stopped_pruned_and_retried(check):
    check("""
        def climb(config):
            for step in range(9):
                tune.report({"score": config["x"]}, step=step)
        space = {"x": tune.grid_search([9, 1])}
        sweep = ipyray.sweep(
            climb, space, mode="max", scheduler="asha", stop={"step": 5}, concurrency=1
        )
        assert [(t.state, t.metrics["step"]) for t in sweep] == [("done", 5), ("pruned", 0)]

        def flaky(config):
            if saved := tune.get_checkpoint():
                with saved.as_directory() as folder:
                    return int(Path(folder, "n").read_text())
            folder = Path(tune.get_context().get_trial_dir(), "saved")
            folder.mkdir()
            (folder / "n").write_text("4")
            saved = tune.Checkpoint.from_directory(folder)
            saved.set_metadata({"a": 1})
            saved.update_metadata(metadata={"b": 2})
            tune.report(metrics={"step": 1}, checkpoint=saved)
            raise ValueError("once")
        best = ipyray.sweep(flaky, {}, mode="max", retries=1).best
        assert (best.score, best.checkpoint.get_metadata()) == (4, {"a": 1, "b": 2})
        best.checkpoint.to_directory(path="copy")
        assert Path("copy/n").read_text() == "4"
    """)


def test_a_sweep_is_limited_in_time_and_steered(check):
    check("""
        def nap(config):
            time.sleep(config["t"])
            return config["t"]
        space = {"t": tune.grid_search([0, 900])}
        timed = ipyray.sweep(nap, space, mode="max", timeout=2, name="timed")
        assert [trial.state for trial in timed] == ["done", "failed"]
        spent = ipyray.sweep(nap, {"t": 900}, mode="max", budget="1s", wait=False)
        until(lambda: spent.state == "stopped")

        sweep = ipyray.sweep(nap, space, mode="max", concurrency=1, wait=False, name="steered")
        until(lambda: len(sweep) == 2 and sweep[1].state == "running")
        with raises(errors.RemoteTimeout):
            sweep.wait(timeout=0.1)
        sweep.pause()
        assert (sweep.state, sweep[1].state) == ("paused", "paused")
        sweep.resume()
        until(lambda: sweep[1].state == "running")
        sweep[1].stop()
        assert sweep.wait()[1].state == "stopped"
        trial = sweep.enqueue(config={"t": 0})
        assert (sweep.wait().state, trial.number, trial.score) == ("done", 2, 0)
        sweep.add(n=2)
        until(lambda: len(sweep) == 5 and sweep[4].state == "running")
        sweep.stop()
        assert (sweep.state, sweep[4].state) == ("stopped", "stopped")
    """)


def test_an_agent_plays(check, notebook):
    notebook.run(
        """%%tune ppo --stop training_iteration=1
from ray.rllib.algorithms.ppo import PPOConfig
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(num_epochs=1, train_batch_size_per_learner=200, minibatch_size=100)
config.rl_module(model_config={"fcnet_hiddens": [8]})""",
        timeout=400,
    )
    check("""
        import gymnasium
        def plain(**more): return gymnasium.make("CartPole-v1", **more)
        best = ppo.best
        played = best.rollout(seed=1, max_steps=3, env=plain())
        start = played.observations[0]
        assert len(played) == 3 and (start == plain().reset(seed=1)[0]).all()
        assert len(best.rollout(env=plain(max_episode_steps=2))) == 2
        assert best.rollout(max_steps=2, env_config={"sutton_barto_reward": True}).rewards == [0, 0]

        def plays(explore):
            def play(): return best.rollout(seed=1, max_steps=8, explore=explore, env=plain())
            return {tuple(play().actions) for _ in range(4)}
        assert len(plays(False)) == 1 < len(plays(True))
        greedy, drawing = best.policy(), best.policy(explore=True)
        assert {drawing(start) for _ in range(100)} == {0, 1}
        greedy.reset()
        assert {greedy(start, reward=1.0) for _ in range(20)} == {played.actions[0]}
    """)
