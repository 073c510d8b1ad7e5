"""RLlib sweeps through a real kernel. Importing RLlib takes seconds, so each sweep shows much."""

import base64
import io
import json
import os
import re
import signal

import psutil
import pytest
from PIL import Image

from tests.harness import wait_for

THREE_ALGORITHMS = """%%tune three --stop timesteps_total=400 --concurrency 1 --seeds 1
from ray.rllib.algorithms import dqn, ppo, sac
from ray.rllib.connectors.env_to_module import MeanStdFilter

kind = tune.grid_search(["dqn", "sac", "lstm"])
model = {"fcnet_hiddens": [16]}
if kind == "lstm":
    from ray.tune import register_env

    register_env("slide", lambda settings: Slide(settings["length"]))
    model |= {"use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}
    config = ppo.PPOConfig().environment("slide", env_config={"length": 7})
    config.training(num_epochs=1, train_batch_size_per_learner=200, minibatch_size=50)
    config.env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
else:
    config = dqn.DQNConfig() if kind == "dqn" else sac.SACConfig()
    config.environment("CartPole-v1" if kind == "dqn" else "Pendulum-v1")
    config.training(num_steps_sampled_before_learning_starts=380, train_batch_size_per_learner=16)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=200)
config.env_runners(num_env_runners=0).rl_module(model_config=model)
"""
SLIDE = """
import gymnasium as gym, numpy as np

class Slide(gym.Env):
    observation_space = gym.spaces.Box(-1e6, 1e6, (1,), np.float32)
    action_space = gym.spaces.Box(100, 110, (2,), np.float32)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return np.full(1, self.time, np.float32), 2.0, self.time == self.length, False, {}
"""
WOBBLE = """
import json, os, pathlib
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

class Wobble(CartPoleEnv):
    def step(self, action):
        self.steps_beyond_terminated = None
        observation, _, _, _, info = super().step(action)
        return observation.clip(-0.4, 0.4), 1.0, False, False, info

gym.register("Wobble-v0", entry_point=Wobble, max_episode_steps=30)

def log(what, weights):
    total = float(abs(weights["pi.net.mlp.0.weight"].astype(float)).sum())
    with open("weights.jsonl", "a") as file:
        print(json.dumps([what, os.getpid(), total]), file=file)

def learners(algorithm):
    return algorithm.learner_group.get_weights()["default_policy"]

def on_result(*, algorithm, result, **_):
    log("trained", learners(algorithm))
    result["enough"] = int(pathlib.Path("enough").exists())
"""
WITH_A_RUNNER = """%%tune wobble --stop enough=1 --bg
from ray.rllib.algorithms.ppo import PPOConfig
(
    PPOConfig()
    .environment("Wobble-v0")
    .env_runners(num_env_runners=1)
    .training(lr=tune.choice([1e-2]), train_batch_size_per_learner=120, minibatch_size=60)
    .training(num_epochs=1)
    .rl_module(model_config={"fcnet_hiddens": [8]})
    .callbacks(
        on_train_result=on_result,
        on_checkpoint_loaded=lambda algorithm, **_: log("restored", learners(algorithm)),
        on_sample_end=lambda env_runner, **_: log("sampled", env_runner.module.get_state()),
    )
)
"""
BACKEND = "__import__('matplotlib').get_backend()"


def frames_in(cell):
    (page,) = (shown["text/html"] for shown in cell.displays)
    data = base64.b64decode(re.search(r'image/gif;base64,([^"]+)', page)[1])
    return Image.open(io.BytesIO(data)).n_frames


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.long
def test_ppo_trains_until_its_stop_and_leaves_a_checkpoint(notebook):
    cell = notebook.run(
        """%%tune brief --stop training_iteration=2
from ray.rllib.algorithms.ppo import PPOConfig
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(num_epochs=1, train_batch_size_per_learner=200, minibatch_size=100)
config.rl_module(model_config={"fcnet_hiddens": [8]})
""",
        timeout=280,
    )
    assert cell.stderr == ""
    assert notebook.value("[trial.error or trial.state for trial in brief]") == ["done"]
    assert notebook.value("brief.history.env_steps.tolist()") == [200, 400]
    assert notebook.value("brief.best.score") >= 8  # The pole takes that long to fall.
    assert notebook.value("__import__('os').listdir(brief.best.checkpoint.path)")


@pytest.mark.long
def test_mistakes_are_refused_with_their_cause(notebook):
    cell = "from ray.rllib.algorithms.ppo import PPOConfig\nPPOConfig().environment('{}')"
    default = cell.format("CartPole-v1")
    assert "Add --stop" in notebook.attempt(f"%%tune endless\n{default}").stderr
    line = "%%tune big --stop training_iteration=1"
    refused = notebook.fails(f"{line}\n{default}", "Unschedulable")
    assert "needs 3 CPUs: 1 learner and 2 runners; the cluster has 2" in refused.message
    misspelt = notebook.fails(f"{line}\n{cell.format('CartPoll-v1')}", "SweepFailed")
    assert "Did you mean: `CartPole`" in misspelt.message


@pytest.mark.long
def test_three_algorithms_train_and_play_after_a_restart(notebook):
    notebook.run("import matplotlib.pyplot as plt\nplt.plot([1])")
    backend = notebook.value(BACKEND)
    notebook.run(SLIDE)
    assert notebook.run(THREE_ALGORITHMS, timeout=280).stderr == ""
    assert notebook.value("[trial.error or trial.state for trial in three]") == ["done"] * 3
    assert notebook.value("list(three.best.metrics)") == [
        *("episode_return_mean", "episode_len_mean", "env_steps", "env_steps_per_second"),
        *("healthy_runners", "runner_restarts", "timesteps_total"),
    ]
    assert notebook.value("three[2].score") == 14
    assert notebook.value(BACKEND) == backend

    notebook.restart()
    notebook.run("three = ipyray.load_sweep('three')\nimport matplotlib.pyplot as plt")
    played = notebook.run("balance = three[0].rollout(seed=1)")
    assert played.stderr == ""
    assert frames_in(played) > 5
    assert notebook.value("balance.terminated and balance.total_reward == len(balance)")
    notebook.run("act = three[0].policy()")
    assert notebook.value("[act(o) for o in balance.observations[:-1]] == balance.actions")
    assert notebook.value("type(balance.actions[0]) is int")
    assert "(4,), not (2,)" in notebook.fails("act([0, 0])", "ValueError").message

    assert frames_in(notebook.run("swing = three[1].rollout(max_steps=20)")) > 5
    assert (
        notebook.value("[a.shape == (1,) and abs(float(a[0])) <= 2 for a in swing.actions]")
        == [True] * 20
    )

    # This kernel has never heard of `Slide`, which asserts that actions are in its own range.
    slid = notebook.run("slide = three[2].rollout(env_config={'length': 1200})")
    assert "return 2400 in 1200 steps. The environment draws nothing" in str(slid.displays)
    assert notebook.value("__import__('ray').is_initialized()") is False
    assert notebook.value(BACKEND) == backend
    assert "image/png" in notebook.run("plt.plot([1]); plt.show()").displays[0]


@pytest.mark.long
def test_an_environment_that_raises_in_its_runner_is_named(notebook):
    notebook.run(
        """
import gymnasium as gym, math
from gymnasium.envs.classic_control import CartPoleEnv

class Brittle(CartPoleEnv):
    def step(self, action):
        raise ValueError(f"the pole broke at {math.floor(2.5)} m")

gym.register("Brittle-v0", entry_point=Brittle)"""
    )
    failed = notebook.fails(
        "%%tune brittle --stop training_iteration=9\n"
        "from ray.rllib.algorithms.ppo import PPOConfig\n"
        "PPOConfig().environment('Brittle-v0').env_runners(num_env_runners=1)",
        "SweepFailed",
        timeout=280,
    )
    assert "ValueError: the pole broke at 2 m" in failed.message


@pytest.mark.long
def test_training_outlives_its_runner_and_its_trial(notebook):
    def logged(what=None):
        path = notebook.folder / "weights.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [row for row in map(json.loads, lines) if what in (None, row[0])]

    notebook.run("%cluster start")
    notebook.run(WOBBLE)
    notebook.run(WITH_A_RUNNER)
    notebook.eventually("len(wobble.history) >= 2", timeout=200)
    assert notebook.value("wobble[0].metrics['episode_len_mean']") == 30
    assert notebook.value("wobble[0].metrics['healthy_runners']") == 1

    runner = logged("sampled")[-1][1]
    os.kill(runner, signal.SIGKILL)
    notebook.eventually("wobble[0].metrics['runner_restarts'] == 1", timeout=200)
    notebook.eventually("wobble[0].metrics['healthy_runners'] == 1")
    assert notebook.value("int(wobble.history.healthy_runners.min())") == 0
    assert notebook.value("bool(wobble.history.env_steps.is_monotonic_increasing)")
    record = notebook.value("ipyray.cluster().events().to_csv()").splitlines()
    assert any("SingleAgentEnvRunner" in row and str(runner) in row for row in record), record

    _, trial, _ = logged("trained")[-1]
    replacement = logged("sampled")[-1][1]
    os.kill(trial, signal.SIGKILL)
    wait_for(lambda: logged("restored") and logged("trained")[-1][1] != trial, timeout=200)
    rows = logged()
    (restored,) = logged("restored")
    sampled = next(row for row in rows[rows.index(restored) :] if row[0] == "sampled")
    assert restored[2] in [total for what, pid, total in rows if (what, pid) == ("trained", trial)]
    assert sampled[2] == restored[2] != logged("sampled")[0][2]

    (notebook.folder / "enough").touch()
    notebook.run("wobble.wait()")
    assert notebook.value("wobble.best.score") == 30
    assert notebook.value("bool(wobble.history.env_steps.is_monotonic_increasing)")
    wait_for(lambda: is_gone(replacement) and is_gone(sampled[1]))

    (notebook.folder / "enough").unlink()
    notebook.run("gym.register('Wobble-v0', entry_point=Wobble, max_episode_steps=12)")
    notebook.run(WITH_A_RUNNER.replace("--bg", "--bg --fresh"))
    notebook.eventually("len(wobble.history)", timeout=200)
    assert notebook.value("wobble[0].metrics['episode_len_mean']") == 12
    notebook.run("wobble[0].stop()\nwobble.wait()")
    assert notebook.value("wobble[0].state") == "stopped"
    wait_for(lambda: is_gone(logged("sampled")[-1][1]))
    notebook.run("%%remote --cpus 2 --timeout 60\nfree = True")
