"""The parameters that a `search` job tries."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna import Trial


def suggest_params(trial: Trial, is_monotone: bool) -> dict[str, Any]:
    """Suggest the default ensemble with other settings, or one plain network."""
    smooth_activation = "elu" if is_monotone else "silu"  # SiLU is not monotonic
    params: dict[str, Any] = {
        "activation": trial.suggest_categorical("activation", ["relu", smooth_activation, "tanh"]),
        "dropout": trial.suggest_categorical("dropout", [0.0, 0.1, 0.3]),
        "momentum": round(trial.suggest_float("momentum", 0.5, 0.95), 2),
    }
    if trial.suggest_categorical("form", ["recipe", "plain"]) == "recipe":
        rate = trial.suggest_float("recipe_rate", 2e-3, 5e-2, log=True)
        return params | {"learning_rate": _round_to_two_digits(rate)}
    optimizer = trial.suggest_categorical("optimizer", ["adam", "sgd"])
    min_rate, max_rate = (3e-4, 3e-2) if optimizer == "adam" else (3e-3, 2e-1)
    rate = trial.suggest_float(f"{optimizer}_rate", min_rate, max_rate, log=True)
    units = trial.suggest_int("units", 8, 256, log=True)
    return params | {
        "hidden": [units] * trial.suggest_int("layers", 1, 3),
        "optimizer": optimizer,
        "learning_rate": _round_to_two_digits(rate),
        "batch_size": trial.suggest_categorical("batch_size", [32, 64, 128, 256]),
        "l2": _round_to_two_digits(trial.suggest_float("l2", 1e-7, 1e-2, log=True)),
    }


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
