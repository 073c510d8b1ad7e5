"""For each reference page, cells that define what its examples take for granted."""

DIGITS = """import time
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
X, y = X_all, y_all = [part[:100] for part in load_digits(return_X_y=True)]
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = DecisionTreeClassifier()
def train(model, X=X, y=y): return model.fit(X, y).score(X, y)"""
TRAINABLE = """search_space = param_space = {"x": tune.uniform(0, 1)}
def train(config): tune.report(loss=config["x"])"""

GIVEN = {
    "actor.md": [
        """learning_rate = 0.1
def train_one_epoch(model, rate): return model * rate
def train(model, shard): return shard
def inspect_state(): return "fine"
class Counter:
    def __init__(self, start): self.total = start""",
        "%%actor trainer\nmodel = 3",
    ],
    "cluster.md": ["def simulate(seed): return seed"],
    "errors.md": [DIGITS],
    "links.md": [],
    "migrating.md": [TRAINABLE],
    "optuna.md": [
        "import optuna\ndef train_one_epoch(rate): return rate\ndef evaluate(): return 1.0"
    ],
    "output.md": [],
    "process-state.md": [
        """import importlib, pathlib, pandas as pd
pathlib.Path("pricing.py").write_text("def fee(): return 1")
pathlib.Path("data").mkdir()
pathlib.Path("data/train.csv").write_text("a\\n1")"""
    ],
    "remote.md": [DIGITS, "pd.DataFrame({'day': [1, 1, 2]}).to_parquet('events.parquet')"],
    "rl.md": [
        """import ray.tune
observation = [0.0, 0.0, 0.1, 0.5]
class MyTrainable(ray.tune.Trainable):
    def step(self): return {"loss": self.config["lr"]}
    def save_checkpoint(self, folder): return {}
    def load_checkpoint(self, state): pass"""
    ],
    "setup.md": [
        """import sqlite3
sqlite3.connect("events.db").execute("create table events (day)").connection.close()"""
    ],
    "trackers.md": ["%env WANDB_MODE=offline\n%env MLFLOW_TRACKING_URI=sqlite:///mlflow.db"],
    "tune.md": [DIGITS, TRAINABLE],
    "values.md": ["import torch\nmodel, x = torch.nn.Linear(2, 1), torch.ones(2)"],
    "views.md": [
        "%%tune baseline --mode min --samples 3\ntune.uniform(0, 1)",
        "%%tune tpe --mode min --samples 3 --search tpe\ntune.uniform(0, 1)",
    ],
}
