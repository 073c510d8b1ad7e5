"""Objectives as Optuna's users write them. Each stands alone, so that it can be put in a cell."""

import optuna


def quadratic(trial):
    x = trial.suggest_float("x", -100, 100)
    y = trial.suggest_categorical("y", [-1, 0, 1])
    return x**2 + y


def every_range(trial):
    rate = trial.suggest_float("rate", 1e-5, 1, log=True)
    drop = trial.suggest_float("drop", 0.05, 0.85, step=0.1)
    width = trial.suggest_int("width", 3, 94, step=7)
    depth = trial.suggest_int("depth", 1, 64, log=True)
    fixed = trial.suggest_int("fixed", 2, 2)
    norm = trial.suggest_categorical("norm", [None, "l1", True, 0.5])
    assert trial.suggest_float("rate", 1e-5, 1, log=True) == trial.params["rate"]
    return rate + drop + (width - 40) ** 2 / 900 + depth / 64 + fixed + (norm is None)


def conditional(trial):
    if trial.suggest_categorical("model", ["svm", "forest"]) == "svm":
        return abs(trial.suggest_float("c", 1e-3, 1e3, log=True) - 2) / 50
    depth = trial.suggest_int("depth", 2, 32)
    return abs(trial.suggest_int("leaves", 1, depth) - 9) / 10 + 0.1


def layers(trial):
    count = trial.suggest_int("layers", 1, 3)
    units = [trial.suggest_int(f"units_{layer}", 4, 128) for layer in range(count)]
    trial.set_user_attr("units", units)
    trial.set_user_attr("number", trial.number)
    trial.set_constraint("size", sum(units) - 120)
    return sum(units)


def descent(trial):
    import optuna

    rate, position = trial.suggest_float("rate", 1e-3, 1, log=True), 5.0
    for step in range(0, 30, 2):
        position -= rate * position
        trial.report(position, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return position + rate / 10


def binh_and_korn(trial):
    x, y = trial.suggest_float("x", 0, 5), trial.suggest_float("y", 0, 3)
    return 4 * x**2 + 4 * y**2, -((x - 5) ** 2) - (y - 5) ** 2


def without_repeats(trial):
    import optuna

    x = trial.suggest_int("x", 0, 9)
    done = trial.study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    if any(other.params == trial.params for other in done):
        raise optuna.TrialPruned
    if len(done) == 7:
        trial.study.stop()
    return x + (trial.study.best_value if done else 0) / 100


def with_lightgbm(trial):
    import lightgbm
    from optuna_integration import LightGBMPruningCallback
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    params = {"objective": "binary", "metric": "auc", "verbosity": -1, "num_threads": 1}
    params["num_leaves"] = trial.suggest_int("num_leaves", 2, 32)
    params["feature_fraction"] = trial.suggest_float("feature_fraction", 0.1, 1.0)
    train, valid = lightgbm.Dataset(x[::2], y[::2]), lightgbm.Dataset(x[1::2], y[1::2])
    pruning = LightGBMPruningCallback(trial, "auc")
    model = lightgbm.train(params, train, 12, valid_sets=[valid], callbacks=[pruning])
    return (model.predict(x[1::2]).round() == y[1::2]).mean()


def with_xgboost(trial):
    import xgboost
    from optuna_integration import XGBoostPruningCallback
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    params = {"objective": "binary:logistic", "nthread": 1}
    params["eta"] = trial.suggest_float("eta", 1e-3, 1.0, log=True)
    params["max_depth"] = trial.suggest_int("max_depth", 1, 5)
    pruning = XGBoostPruningCallback(trial, "test-logloss")
    history = xgboost.cv(params, xgboost.DMatrix(x, y), 8, nfold=2, callbacks=[pruning])
    return history["test-logloss-mean"].values[-1]


def with_lightning(trial):
    import lightning
    import torch
    from optuna_integration import PyTorchLightningPruningCallback

    rate = trial.suggest_float("rate", 1e-3, 0.5, log=True)

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, x):
            return ((self.slope * x - 3 * x) ** 2).mean()

        def validation_step(self, x):
            self.log("error", self.training_step(x), batch_size=len(x))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), rate)

    trainer = lightning.Trainer(
        max_epochs=4,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[PyTorchLightningPruningCallback(trial, "error")],
    )
    data = torch.utils.data.DataLoader(torch.linspace(0, 1, 4), batch_size=4)
    trainer.fit(Line(), data, data)
    return trainer.callback_metrics["error"].item()


TPE = "optuna.samplers.TPESampler(seed=1, n_startup_trials=5)"
# Each with its modes, and the code that makes its sampler and its pruner.
LIGHT = [
    (quadratic, ["min"], TPE, "None"),
    (every_range, ["min"], TPE, "None"),
    (every_range, ["min"], "optuna.samplers.RandomSampler(seed=2)", "None"),
    (conditional, ["min"], TPE, "None"),
    (layers, ["max"], TPE, "None"),
    (descent, ["min"], TPE, "None"),
    (descent, ["min"], TPE, "optuna.pruners.SuccessiveHalvingPruner()"),
    (descent, ["min"], TPE, "optuna.pruners.HyperbandPruner(max_resource=28)"),
    (
        binh_and_korn,
        ["min", "max"],
        "optuna.samplers.NSGAIISampler(population_size=4, seed=3)",
        "None",
    ),
    (binh_and_korn, ["min", "max"], TPE, "None"),
    (without_repeats, ["min"], TPE, "None"),
]
INTEGRATIONS = [
    (with_lightgbm, ["max"], TPE, "None"),
    (with_xgboost, ["min"], TPE, "None"),
    (with_lightning, ["min"], TPE, "None"),
]
TRIALS = 16


def outline(study):
    return [
        [
            t.state.name,
            t.params,
            t.values,
            sorted(map(list, t.intermediate_values.items())),
            t.user_attrs,
        ]
        for t in study.trials
    ]


def optimized(objective, modes, sampler, pruner):
    study = optuna.create_study(
        study_name="s",  # Hyperband's brackets depend on it.
        directions=[f"{mode}imize" for mode in modes],
        sampler=eval(sampler),
        pruner=eval(pruner),
    )
    study.optimize(objective, TRIALS)
    return study
