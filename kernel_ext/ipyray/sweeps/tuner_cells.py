"""Which of `%%tune`'s flags a Tuner can take."""

HARNESS = "ipyray_runtime.sweeps.tuner.harness"

# For each flag that it cannot take, Ray Tune's own way.
IN_PLACE_OF = {
    "samples": "set TuneConfig(num_samples=...)",
    "space": "give it to Tuner(param_space=...)",
    "search": "set TuneConfig(search_alg=...)",
    "scheduler": "set TuneConfig(scheduler=...)",
    "concurrency": "set TuneConfig(max_concurrent_trials=...)",
    "budget": "set TuneConfig(time_budget_s=...)",
    "retries": "set RunConfig(failure_config=FailureConfig(max_failures=...))",
    "stop": "set RunConfig(stop=...)",
    "timeout": 'set RunConfig(stop={"time_total_s": ...})',
    "seeds": 'put "seed": tune.grid_search([0, 1, 2]) in param_space',
    "score": 'use results.get_best_result(scope="all")',
    "grace": "give grace_period to its scheduler",
    "patience": "set RunConfig(stop=ExperimentPlateauStopper(...))",
    "unique": "use tune.grid_search",
    "from_": "give its searcher points_to_evaluate and evaluated_rewards",
    "keep": "save what you need in a checkpoint",
    "isolate": "Ray Tune gives each trial a new process unless reuse_actors is set",
    **dict.fromkeys(
        ("cpus", "gpus", "gpu_type", "memory", "resources"), "use tune.with_resources(...)"
    ),
}
