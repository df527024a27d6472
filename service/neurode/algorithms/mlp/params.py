"""The parameters of an `mlp` job."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from neurode.algorithms.stopping import StoppingParams
from neurode.data.encoder import Scaling
from neurode.limits import check_limit
from neurode.strict import Strict

MAX_LAYERS = 32
MAX_WEIGHT = 1e9

Link = Literal["identity", "log"]
Weight = Annotated[float, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]


class GivenLayer(Strict):
    weights: list[list[Weight]] = Field(min_length=1)
    """A row for each unit, with a weight for each input of the layer."""
    biases: list[Weight] = Field(min_length=1)
    """One for each unit. A threshold T is a bias of -T."""


class MlpParams(StoppingParams):
    """With neither `hidden` nor `initial_weights`, this is the default recipe."""

    hidden: list[Annotated[int, Field(ge=1, le=100_000)]] | None = Field(
        default=None, max_length=MAX_LAYERS
    )
    """The units in each hidden layer of one plain network. [] has no hidden layer."""
    activation: (
        Literal["relu", "logistic", "bipolar", "tanh", "silu", "elu", "identity", "threshold"]
        | None
    ) = None
    """The hidden units' activation; relu in a plain network by default. A threshold unit outputs 1
    when its net input is above 0. It has no gradient, so it needs `initial_weights` and `epochs:
    0`."""
    output_activation: (
        Literal["softmax", "identity", "logistic", "bipolar", "tanh", "relu", "threshold"] | None
    ) = None
    """By default softmax for classes and identity for numbers. With any but softmax, two classes
    share one output, which is high for the second in sorted order."""
    gain: float | None = Field(default=None, ge=0.001, le=1000)
    """The steepness of logistic and bipolar units; 1 by default."""
    loss: Literal["cross_entropy", "squared_error"] | None = None
    """By default cross-entropy for classes with softmax or logistic outputs, else half the squared
    error."""
    output_coding: Literal["value", "hill"] | None = None
    """For regression, `hill` encodes each target as a Gaussian over 30 units, as ALVINN did. The
    prediction is the centroid of the outputs' peak, and comes with a confidence. It makes one plain
    network, by default of 64 hidden units."""
    link: Link | dict[str, Link] | None = None
    """For every non-negative target, or by target. With `log` the inputs act as factors on the
    mean. With `identity` they add, and the sum has a floor at 0. By default the recipe selects one
    on held-out rows, and a plain network uses `identity`."""
    optimizer: Literal["adam", "sgd"] | None = None
    """Adam by default."""
    learning_rate: float | None = Field(default=None, gt=0, le=1e6)
    """By default it is chosen from the optimizer and the size of the table."""
    momentum: float | None = Field(default=None, ge=0, lt=1)
    """The fraction of the previous step that carries over: by default 0 for sgd, 0.9 for Adam."""
    batch_size: Annotated[int, Field(ge=1, le=10**9)] | Literal["full"] | None = None
    """Rows whose gradients are averaged for a step: 1 is per-pattern and "full" is every row."""
    shuffle: bool = True
    """False takes the rows in file order in every epoch."""
    l1: float = Field(default=0, ge=0, le=1e6)
    """Adds l1 times the sum of the absolute weights to the loss. Biases are not penalized."""
    l2: float = Field(default=0, ge=0, le=1e6)
    """Adds l2 times half the sum of the squared weights to the loss. Biases are not penalized."""
    dropout: float | None = Field(default=None, ge=0, le=0.95)
    """The fraction of hidden units that is dropped for each training row; 0 by default."""
    class_weights: Literal["balanced"] | dict[str, Annotated[float, Field(gt=0, le=1e6)]] | None = (
        None
    )
    """The loss weight of each class's rows; 1 if not named. "balanced" gives the classes equal
    total weight. Probabilities then shift towards the upweighted classes."""
    scaling: Scaling | None = None
    """Of numeric inputs: standard in a plain network by default, and robust in the recipe."""
    scale_targets: bool | None = None
    """Whether numeric targets are scaled to suit the output units. They are, unless
    `initial_weights` come with `scaling: "none"`, as in a textbook exercise."""
    initial_weights: list[GivenLayer] | None = Field(
        default=None, min_length=1, max_length=MAX_LAYERS + 1
    )
    """Each layer's starting weights, the output layer last, as the weights download gives them."""

    @model_validator(mode="after")
    def _check_weight_limit(self) -> Self:
        """A lower bound that needs no input count, so that the job is rejected at submission."""
        weights = sum(inputs * units for inputs, units in pairwise(self.hidden or []))
        check_limit("weights", weights, f"A network of over {weights:,} weights")
        return self

    @property
    def is_plain(self) -> bool:
        return self.hidden is not None or bool(self.initial_weights) or self.output_coding == "hill"
