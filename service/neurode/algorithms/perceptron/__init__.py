"""The perceptron rule: 0/1 units, the discrete perceptron (SDPTA) and its R-category form."""

from typing import Literal

from neurode.algorithms.base import Algorithm
from neurode.algorithms.classic.supervised_model import SupervisedModel, warm_up_prediction
from neurode.algorithms.classic.supervised_trainer import SupervisedParams, SupervisedTrainer
from neurode.algorithms.stopping import is_untrained_or_exercise
from neurode.arrays import F64
from neurode.kernels.single_layer import compute_loss


class PerceptronParams(SupervisedParams):
    activation: Literal["threshold", "sign"] | None = None
    """`threshold` gives 1 when net > 0, else 0: w += c(d - o)x. `sign` gives +1 when net >= 0, else
    -1: w += c(d - o)x / 2. By default it is `threshold` for the classes 0 and 1, else `sign`."""


class PerceptronModel(SupervisedModel):
    algorithm = "perceptron"


class PerceptronTrainer(SupervisedTrainer[PerceptronParams]):
    model_type = PerceptronModel

    def _get_default_activation(self) -> str:
        return "threshold" if self.data.schema.classes == ["0", "1"] else "sign"

    def _get_default_rate(self, activation: str) -> float:
        # From zero weights the rate only scales the result, so any value suits any table.
        return 1.0 if self.parent is None else self.parent.learning_rate

    def _get_initial_weights(self) -> F64:
        weights = super()._get_initial_weights()
        if self.parent is None and self.params.initial_weights is None and self.params.bias:
            # With integer inputs, half a step keeps every row off the decision boundary.
            weights[:, -1] = -self.model.learning_rate / 2
        return weights

    def _get_notes(self) -> list[str]:
        error_rate = compute_loss(self.pocket, self.inputs, self.targets, *self._kernel_arguments)
        if not self.cycle_error or not error_rate:
            return []
        published = "best weights seen" if self.params.uses_pocket else "last weights"
        row_count = len(self.inputs)
        return [
            f"The data may not be linearly separable: every epoch had errors, and the {published} "
            f"misclassify {round(error_rate * row_count):,} of {row_count:,} training rows. The "
            "algorithm 'mlp' can learn a curved boundary."
        ]


ALGORITHM = Algorithm(
    name="perceptron",
    summary="One layer of threshold units, for classes that a straight boundary separates.",
    params=PerceptronParams,
    tasks=("classification",),
    capabilities=frozenset({"learn", "explain", "export"}),
    create_trainer=PerceptronTrainer,
    load_model=PerceptronModel.load,
    warm_up=warm_up_prediction,
    tracks_by_default=is_untrained_or_exercise,
)
