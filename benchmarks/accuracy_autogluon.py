"""Fit AutoGluon and write its predictions. It runs in an environment of its own.

Arguments: a directory that holds train.csv and test.csv, the target, and the problem type.
"""

import sys
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

TIME_LIMIT_SECONDS = 180

directory, target, problem_type = Path(sys.argv[1]), *sys.argv[2:]
is_regression = problem_type == "regression"
train, test = (
    pd.read_csv(directory / f"{part}.csv", dtype=None if is_regression else {target: str})
    for part in ("train", "test")
)
metric = "root_mean_squared_error" if is_regression else "log_loss"
predictor = TabularPredictor(target, problem_type, metric, str(directory / "models"), verbosity=1)
predictor.fit(
    train,
    presets="best_quality",
    time_limit=TIME_LIMIT_SECONDS,
    num_bag_folds=5,
    num_stack_levels=0,
    dynamic_stacking=False,
    excluded_model_types=["FASTAI"],
    num_cpus=1,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
)
outputs = predictor.predict(test) if is_regression else predictor.predict_proba(test)
outputs.to_csv(directory / "outputs.csv", index=False)
