"""The delta rule, which with bipolar units is the continuous perceptron (SCPTA)."""

from typing import Literal

from neurode.algorithms.base import Algorithm, TrainingData
from neurode.algorithms.classic.supervised_model import SupervisedModel, warm_up_prediction
from neurode.algorithms.classic.supervised_trainer import SupervisedParams, SupervisedTrainer
from neurode.algorithms.stopping import is_untrained_or_exercise

# The learning rate at which one update cancels the error of a row of norm 1.
_FULL_STEP_RATES = {"identity": 1.0, "bipolar": 4.0, "logistic": 16.0}
_STEP_FRACTION = 0.05
_DEFAULT_MIN_IMPROVEMENT = 1e-4


class DeltaParams(SupervisedParams):
    activation: Literal["logistic", "bipolar", "identity"] | None = None
    """The f of w += c(d - o)f'(net)x. By default it is `identity` for numbers, `logistic` for the
    classes 0 and 1, and for other classes `bipolar`, which makes the continuous perceptron."""


class DeltaModel(SupervisedModel):
    algorithm = "delta"


class DeltaTrainer(SupervisedTrainer[DeltaParams]):
    model_type = DeltaModel

    def __init__(self, data: TrainingData, params: DeltaParams) -> None:
        stopping_criteria = params.epochs, params.min_improvement, params.target_error
        if stopping_criteria == (None, None, None) and params.uses_pocket:
            params = params.model_copy(update={"min_improvement": _DEFAULT_MIN_IMPROVEMENT})
        super().__init__(data, params)

    def _get_default_activation(self) -> str:
        classes = self.data.schema.classes
        if not classes:
            return "identity"
        return "logistic" if classes == ["0", "1"] else "bipolar"

    def _get_default_rate(self, activation: str) -> float:
        return _STEP_FRACTION * _FULL_STEP_RATES[activation] / self.mean_squared_norm


ALGORITHM = Algorithm(
    name="delta",
    summary="One layer of smooth units fitted by least squares, for classes or numbers.",
    params=DeltaParams,
    tasks=("classification", "regression"),
    capabilities=frozenset({"learn", "explain", "export"}),
    create_trainer=DeltaTrainer,
    load_model=DeltaModel.load,
    warm_up=warm_up_prediction,
    tracks_by_default=is_untrained_or_exercise,
)
