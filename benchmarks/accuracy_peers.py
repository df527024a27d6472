"""The peers, on one thread. Each fits `train` and returns its error on `test`."""

import os
import subprocess
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.accuracy_tables import Case, compute_error

_AUTOGLUON_PYTHON = os.environ.get("AUTOGLUON_PYTHON", ".venv-autogluon/bin/python")


def evaluate_catboost(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> float:
    from catboost import CatBoostClassifier, CatBoostRegressor

    train_features, test_features = (_fill_missing_categories(part, case) for part in (train, test))
    model_class = CatBoostClassifier if case.is_classification else CatBoostRegressor
    model = model_class(thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(
        train_features,
        train[case.target],
        cat_features=list(train_features.select_dtypes(exclude="number")),
    )
    return _score_model(model, case, test_features, test)


def evaluate_lightgbm(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> float:
    from lightgbm import LGBMClassifier, LGBMRegressor

    features = _fill_missing_categories(pd.concat([train, test]), case)
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    features.columns = [f"x{index}" for index in range(features.shape[1])]
    model = (LGBMClassifier if case.is_classification else LGBMRegressor)(n_jobs=1, verbose=-1)
    model.fit(features.iloc[: len(train)], train[case.target])
    return _score_model(model, case, features.iloc[len(train) :], test)


def evaluate_linear(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Ridge or logistic regression, with the penalty chosen by cross-validation."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegressionCV, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    train_features, test_features = (_fill_missing_categories(part, case) for part in (train, test))
    numbers = list(train_features.select_dtypes("number"))
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=1000, sparse_output=False)
    encoder = make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), numbers), remainder=one_hot
    )
    if case.is_classification:
        estimator = LogisticRegressionCV(Cs=np.logspace(-3, 3, 7), scoring="neg_log_loss")
    else:
        estimator = RidgeCV(np.logspace(-6, 4, 21))
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(encoder, estimator).fit(train_features, train[case.target])
        return _score_model(model, case, test_features, test)


def evaluate_autogluon(case: Case, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Its time limit is wall time, so it needs an idle core."""
    problem_type = "regression"
    if case.is_classification:
        problem_type = "binary" if train[case.target].nunique() == 2 else "multiclass"
    script = Path(__file__).with_name("accuracy_autogluon.py")
    with TemporaryDirectory() as directory:
        train.to_csv(f"{directory}/train.csv", index=False)
        test.drop(columns=case.target).to_csv(f"{directory}/test.csv", index=False)
        command = [_AUTOGLUON_PYTHON, "-P", script, directory, case.target, problem_type]
        subprocess.run(command, check=True)
        outputs = pd.read_csv(f"{directory}/outputs.csv")
    classes = list(outputs.columns) if case.is_classification else None
    return compute_error(outputs.to_numpy(), test[case.target], classes)


def _fill_missing_categories(frame: pd.DataFrame, case: Case) -> pd.DataFrame:
    features = frame.drop(columns=case.target)
    categories = features.select_dtypes(exclude="number").columns
    features = features.astype(dict.fromkeys(categories, object))
    return features.fillna(dict.fromkeys(categories, "missing"))


def _score_model(model, case: Case, test_features: pd.DataFrame, test: pd.DataFrame) -> float:
    if case.is_classification:
        return compute_error(
            model.predict_proba(test_features), test[case.target], list(model.classes_)
        )
    return compute_error(model.predict(test_features), test[case.target], None)


PEERS = {
    "CatBoost": evaluate_catboost,
    "LightGBM": evaluate_lightgbm,
    "Linear": evaluate_linear,
    "AutoGluon": evaluate_autogluon,
}
